// Against a server that is blind to two switches at each of two sites, with an operator's and a viewer's token.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { json, launch, open, reconcile, seriousAxeFindings, settled, visit } from "./browser.js";

const PHONE = { viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true };
const browser = await launch();
after(() => browser.close());

async function as(token, options = {}) {
  const page = await open(browser, { ...options, extraHTTPHeaders: { authorization: `Bearer ${token}` } });
  pages.push(page);
  return page;
}
const pages = [];
const operator = async (options) => {
  await Promise.all(pages.splice(0).map((page) => page.context().close()));
  return as(process.env.RECONCILE_TOKEN, options);
};
const button = (page, name) => page.getByRole("button", { name, exact: true });
const inForce = () => json("silences").silences.filter(({ end }) => Date.parse(end) > Date.now());
const endAll = () => inForce().forEach(({ id }) => reconcile("unsilence", id));

async function until(attempt) {
  for (let tries = 0; tries < 300; tries += 1) {
    const found = attempt();
    if (found) return found;
    await sleep(300);
  }
  throw new Error(`gave up waiting for ${attempt}`);
}

const blind = (site) =>
  until(() => json("findings", "--open").findings.find((one) => one.site === site && one.switches.length === 2));

/** Taps a button, and the same spot again once the page has followed. */
async function tapTwice(page, target, followed) {
  await target.scrollIntoViewIfNeeded();
  const { x, y, width, height } = await target.boundingBox();
  await page.touchscreen.tap(x + width / 2, y + height / 2);
  await followed.waitFor();
  await settled(page);
  await page.touchscreen.tap(x + width / 2, y + height / 2);
  await settled(page);
}

test("Now has the open findings whatever range is chosen", async () => {
  await Promise.all(["ny", "chi"].map(blind));
  const page = await operator();
  const end = Math.floor(Date.now() / 1000) - 86400;
  await visit(page, `/?range=${end - 3600}..${end}`);
  assert.match(await page.innerText("main"), /2 open findings.*BLIND/s);
  assert.match(reconcile("findings", `${end - 3600}..${end}`), /^Nothing from this span is still open/);
});

test("a finding quotes its page as it was sent, and one that has no page quotes none", async () => {
  const isOlderThanItsPage = ({ sent, summary }) => sent[0]?.state === "delivered" && sent[0].summary !== summary;
  const { id, sent } = await until(() => json("findings", "--open").findings.find(isOlderThanItsPage));
  const page = await operator();
  await visit(page, `/findings/${id}`);
  const text = await page.innerText("main");
  assert.ok(text.includes(`the page said: ${sent[0].summary}`), text);
  assert.match(text, /Sent.*delivered\s+trigger to PagerDuty/is);
  await visit(page, "/findings/F-900");
  assert.doesNotMatch(await page.innerText("main"), /the page said|to PagerDuty/);
});

test("Changes has who resolved a finding that was last seen before the range", async () => {
  const page = await operator();
  await visit(page, "/changes?range=1h");
  assert.match(await page.innerText("main"), /F-900 resolved by u1001/);
});

test("a double tap acknowledges and no more, and a resolve must be confirmed", async () => {
  const { id } = await blind("chi");
  const page = await operator(PHONE);
  await visit(page, `/findings/${id}`);
  const before = await button(page, "Resolve").boundingBox();
  await tapTwice(page, button(page, "Acknowledge"), page.getByText("acknowledged by the-operator").first());
  assert.deepEqual(await button(page, "Resolve").boundingBox(), before);
  assert.equal(await button(page, "Yes, resolve it").count(), 0);
  await tapTwice(page, button(page, "Resolve"), button(page, "Yes, resolve it"));
  assert.equal(json("finding", id).state, "acknowledged");
  assert.deepEqual(await seriousAxeFindings(page), []);
  await button(page, "Yes, resolve it").tap();
  await page.getByText("resolved by the-operator").first().waitFor();
  assert.deepEqual(page.troubles, []);
});

test("a finding's form silences all its switches, once however often it is clicked, and they end together", async () => {
  const page = await operator();
  await visit(page, `/findings/${(await blind("ny")).id}`);
  await button(page, "Silence").dblclick();
  await page.getByText(/S-1, S-2 hold until/).waitFor();
  await Promise.all([page.waitForResponse("**/finding/silence"), button(page, "Silence").click()]);
  assert.deepEqual(
    inForce()
      .map(({ scope }) => scope)
      .sort(),
    ["switch:ny-a", "switch:ny-b"],
  );
  await visit(page, "/changes");
  await button(page, "End both made with it").click();
  await until(() => !inForce().length);
});

test("a double tap on End ends one silence", async () => {
  for (const scope of ["ny-a", "ny-b"]) reconcile("silence", scope, "--for", "1h");
  const [first, second] = inForce();
  const page = await operator(PHONE);
  await visit(page, "/");
  await tapTwice(page, button(page, `End ${first.id}`), page.getByText("ended", { exact: true }));
  assert.deepEqual(inForce(), [second]);
  endAll();
});

test("a lost answer is not taken for a refusal, and the page looks again", async () => {
  const page = await operator();
  const losses = [
    (route) => route.abort(),
    (route) => route.fulfill({ status: 504, body: "Gateway Timeout" }),
    () => {},
  ];
  await page.route("**/api/v1/silences", async (route) => {
    const lose = route.request().method() === "POST" && losses.shift();
    await (lose ? route.fetch().then(() => lose(route)) : route.continue());
  });
  await visit(page, "/changes");
  await page.getByLabel("Scope").fill("chi");
  for (const cause of ["the server does not answer", "the server answered 504", "no answer in 15 s"]) {
    await button(page, "Silence").click();
    await page.getByText(`It is not known whether that was done (${cause}`).waitFor();
    await page.getByText("in force", { exact: true }).waitFor();
  }
  await button(page, "Silence").click();
  await page.getByText(/holds until/).waitFor();
  assert.equal(inForce().length, 1);
  await page.getByLabel("Scope").fill("nowhere");
  await button(page, "Silence").click();
  await page.getByText(/That was refused: there is no site/).waitFor();
  endAll();
});

test("a sign-out that did not reach the server says so", async () => {
  const page = await operator();
  await visit(page, "/");
  await page.route("**/api/v1/login", (route) => route.abort());
  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByText("You are still signed in").waitFor();
});

test("a silence that was ended before its start says so", async () => {
  const { id } = json("silence", "all", "--for", "1h", "--start", new Date(Date.now() + 864e5).toISOString());
  reconcile("unsilence", id);
  const page = await operator();
  await visit(page, "/changes");
  assert.match(await page.locator("main li").first().innerText(), /ended at .*, before its start/);
});

test("the link in a test page leads to a page about it", async () => {
  reconcile("test-page");
  const page = await operator(PHONE);
  await visit(page, "/findings/test");
  assert.match(await page.innerText("main"), /That was a test.*To pagerduty\s.*delivered.*0 refused/s);
  assert.deepEqual([...page.troubles, ...(await seriousAxeFindings(page))], []);
});

test("a viewer is offered nothing that would be refused", async () => {
  const silence = json("silence", "chi", "--for", "1h");
  const page = await as(process.env.VIEWER_TOKEN);
  for (const address of [`/findings/${(await blind("ny")).id}`, "/findings/test", "/sources", "/", "/changes"]) {
    await visit(page, address);
    const offered = await page.locator("main button, main form").allInnerTexts();
    assert.deepEqual(
      offered.filter((text) => !/^(Copy as \w+|CSV)$/.test(text)),
      [],
      address,
    );
  }
  assert.ok((await page.innerText("main")).includes(silence.id));
});

// The Usage page, and what changed on a link, on the simulated weeks of lab/src/simulator/past.rs.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { json, launch, open, seriousAxeFindings, settled, visit } from "./browser.js";

const browser = await launch();
after(() => browser.close());

const DAY = 86400;
const end = Math.floor((Date.now() / 1000 - 3 * 3600) / DAY) * DAY;
const week = `${end - 7 * DAY}..${end}`;
const noon = `${end - 13 * 3600}..${end - 11 * 3600}`;

const inShell = (line, more = "--json") =>
  execFileSync("sh", ["-c", `reconcile() { "$RECONCILE" "$@" ${more}; }; ${line}`], {
    encoding: "utf8",
    env: { ...process.env, TZ: "UTC" },
  });
const figures = (within, key) =>
  within.locator(`[data-${key}]`).evaluateAll((cells, key) => cells.map((cell) => Number(cell.dataset[key])), key);

test("the Usage page has the figures of its commands and its CSV, by each grouping and for one link", async () => {
  const page = await open(browser);
  for (const query of ["", "&by=team", "&by=job&link=ny-chi", "&by=port", "&by=program"]) {
    await visit(page, `/usage?range=${week}${query}`);
    await page.getByRole("button", { name: "Copy as command" }).click();
    const lines = (await page.evaluate(() => navigator.clipboard.readText())).split("\n");
    const [usage, growth] = lines.map((line) => JSON.parse(inShell(line)));
    const tables = usage.links.length > 1 ? [usage, ...usage.links] : usage.links;
    const bytes = tables.flatMap((one) => [
      ...one.rows.map((row) => row.bytes),
      one.unclaimed_bytes,
      one.measured_bytes,
    ]);
    assert.deepEqual(await figures(page, "bytes"), bytes, query);
    const shown = (await page.locator("[data-outlook]").allInnerTexts()).map((text) => text.toLowerCase());
    assert.equal(shown.length, query.includes("link") ? 2 : 4);
    growth.directions.forEach(({ reason }, at) =>
      assert.ok(shown[at].includes(reason.toLowerCase()), `${shown[at]}: ${reason}`),
    );

    const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("CSV of every row").click()]);
    assert.match(download.suggestedFilename(), /^reconcile-usage-.*by-\w+-\d{4}-.*-to-.*\.csv$/);
    const whole = inShell(lines[0].replace(/ --rows=\d+/, ""), "--format csv");
    assert.equal(readFileSync(await download.path(), "utf8"), whole);
  }
  assert.deepEqual(page.troubles, []);
});

test("it gives each team's cost, the time that was not measured, and whose growth fills the link", async () => {
  const page = await open(browser);
  await visit(page, "/");
  await page.getByRole("link", { name: "Usage" }).click();
  await settled(page);
  assert.match(await page.locator("main").innerText(), new RegExp(`${new Date().toISOString().slice(0, 7)}-01 00:00`));
  await visit(page, `/usage?range=${week}&by=team`);
  const cost = json("usage", week, "--by", "team").rows[0].cost.toLocaleString("en-US", { minimumFractionDigits: 2 });
  assert.match(
    await page
      .getByRole("row", { name: /^vision/ })
      .first()
      .innerText(),
    new RegExp(cost),
  );
  assert.match(await page.getByRole("group", { name: "ny-lon" }).innerText(), /Not measured: 3 h/);
  assert.match(await page.locator("[data-outlook=filling]").innerText(), /full about \d{4}-[^]*growth: vision/);
  assert.equal(await page.locator("[data-outlook=filling] circle").count(), 33);
  assert.doesNotMatch(await page.locator("[data-outlook=no_trend]").innerText(), /full about/);
});

test("a link's page says what changed, as its command does", async () => {
  const page = await open(browser);
  const card = page.getByRole("region", { name: "What changed" });
  await visit(page, `/links/ny-chi?range=${noon}`);
  assert.match(await card.innerText(), /u1004 is new .*u1002 left/);
  for (const choice of ["a week before", "the day before"]) {
    await card.getByRole("link", { name: choice }).click();
    await settled(page);
    const diff = JSON.parse(inShell(await card.locator("code").innerText()));
    assert.equal(
      Date.parse(diff.after.start) - Date.parse(diff.before.start),
      (/week/.test(choice) ? 7 : 1) * DAY * 1000,
    );
    assert.deepEqual(
      await figures(card, "change"),
      diff.directions.flatMap(({ rows }) => rows.map((row) => row.change_bps)),
    );
  }
  assert.deepEqual(page.troubles, []);
});

test("both fit a phone, and are readable in the dark", async () => {
  const page = await open(browser, { viewport: { width: 390, height: 800 }, colorScheme: "dark" });
  for (const address of [`/usage?range=${week}`, `/links/ny-chi?range=${noon}`]) {
    await visit(page, address);
    const isWide = (all) => all.filter((one) => one.getBoundingClientRect().right > 391).map((one) => one.innerText);
    assert.deepEqual(await page.locator("main td, main svg").evaluateAll(isWide), [], address);
    assert.deepEqual(await seriousAxeFindings(page), [], address);
  }
});

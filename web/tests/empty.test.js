import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, open, seriousAxeFindings, visit } from "./browser.js";

const browser = await launch();
after(() => browser.close());

test("each page of an empty installation says what to do, and none claims to be simulated", async () => {
  const page = await open(browser);
  for (const [address, words] of [
    ["/", /Add the first agent.*reconcile-agent run --server http:\/\/127.*Add the first switch.*\[\[switch\]\]/s],
    ["/links", /No link is configured. Add/],
    ["/fabric", /No site is configured. Add/],
    ["/hosts", /No agent reported.*Start one/],
    ["/reports", /none yet/],
    ["/reports/today", /No data/],
    ["/sources", /Add the first switch/],
    ["/changes", /Add one before planned work/],
  ]) {
    await visit(page, address);
    assert.match(await page.innerText("main"), words);
    assert.doesNotMatch(await page.innerText("header"), /Simulated/);
    assert.deepEqual([...page.troubles, ...(await seriousAxeFindings(page))], [], address);
  }
});

test("with TLS the first agent's commands make a join token, and use the name that the browser did", async () => {
  const page = await open(browser);
  const first_agent = {
    on_server: ["sudo reconcile join-token --server https://0.0.0.0:8470 > join.token", "sudo cp /x/ca.pem ."],
    on_host: "sudo reconcile-agent run --server https://0.0.0.0:8471 --join-token-file join.token",
    needs_own_trust: false,
  };
  await page.route("**/api/**/overview*", async (route) => {
    await route.fulfill({ json: { ...(await (await route.fetch()).json()), first_agent } });
  });
  await visit(page, "/");
  assert.match(
    await page.innerText("main"),
    /join-token --server https:\/\/127.0.0.1:8470 .*sudo cp.*both files.*run --server https:\/\/127.0.0.1:8471 /s,
  );
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

test("a server that stops answering is said to have, and the page recovers by itself", async () => {
  const page = await open(browser);
  await page.route("**/api/**", (route) => route.abort());
  await page.goto("/sources");
  await page.getByText(/does not answer; check that reconcile serve/).waitFor();
  await page.getByText("No answer from the server").waitFor();
  await page.unroute("**/api/**");
  await page.getByText("The server", { exact: true }).waitFor();
});

test("a range has the whole of a date at either end", async () => {
  const page = await open(browser);
  for (const [range, words] of [
    ["2026-12-01..2026-12-03", /12-01 00:00 for 3 days/],
    ["2026-12-01..2026-12-01", /12-01 00:00 for 24 h/],
    ["2026-12-01..2026-12-02T00:00", /12-01 00:00 for 24 h/],
    // The clocks go back on that day.
    ["2026-11-01..2026-11-01", /11-01 00:00 for 25 h/],
  ]) {
    await visit(page, `/changes?zone=America/Chicago&range=${range}`);
    assert.match(await page.innerText("header"), words);
  }
});

test("a length of time is rounded to the nearest of its last unit", async () => {
  const page = await open(browser);
  for (const [range, words] of [
    ["7250s", /Last 2 h 1 min/],
    ["10790s", /Last 3 h ·/],
    ["70h", /Last 3 days/],
  ]) {
    await visit(page, `/changes?range=${range}`);
    assert.match(await page.innerText("header"), words);
  }
});

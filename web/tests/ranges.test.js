// Ranges, spans, pages of lists and CSV files.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, afterEach, test } from "node:test";
import { json, launch, open, reconcile, settled, tourPages, visit } from "./browser.js";

const [browser, pages] = [await launch(), tourPages()];
after(() => browser.close());
afterEach(() => Promise.all(browser.contexts().map((context) => context.close())));

const query = (page, key) => new URL(page.url()).searchParams.get(key);
const table = (page, name) => page.getByRole("group", { name, exact: true });
const picker = (page) => page.locator("header details");
/** Its contents are made after the click, once the browser has said that it is open. */
async function pick(page) {
  await picker(page).locator("summary").click();
  await picker(page).locator(".card").waitFor();
}
const offers = (page) => picker(page).getByRole("button", { name: /^\d/ }).allInnerTexts();
const nav = (page, name) => page.getByRole("navigation").getByRole("link", { name });
const filled = Math.floor(Date.parse(json("finding", pages.finding.split("/")[2]).start) / 1000);
const incident = `${filled}..${filled + 600}`;

async function click(page, target) {
  await target.click();
  await settled(page);
}

/** The next chart that the page is sent, with this in its address. */
const nextChart = (page, text = "") =>
  page.waitForResponse((one) => one.url().includes("/timeline?") && one.url().includes(text)).then((one) => one.json());

async function download(page) {
  const saved = page.waitForEvent("download");
  await page.getByRole("button", { name: "CSV" }).click();
  const file = await saved;
  const cells = (line) =>
    [...`${line},`.matchAll(/("(?:[^"]|"")*"|[^,]*),/g)].map(([, cell]) => cell.replace(/^"|"$/g, ""));
  const [names, ...lines] = readFileSync(await file.path(), "utf8")
    .trimEnd()
    .split("\r\n")
    .map(cells);
  const rows = lines.map((line) => Object.fromEntries(names.map((name, at) => [name, line[at]])));
  return { name: file.suggestedFilename(), rows };
}

/** How many pixels of the first chart have the colour of a suspect's line. */
const linePixels = (page) =>
  page
    .locator("canvas")
    .first()
    .evaluate((canvas) => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      return new Uint32Array(data.buffer).filter((pixel) => pixel === 0xffb05315).length;
    });

test("a suspect is laid over the gap in a long range, and follows it", async () => {
  const page = await open(browser);
  for (const range of ["6h", "7d", "30d"]) {
    await visit(page, `/links/ny-chi?range=${range}&span=${incident}`);
    const [before, chart] = [await linePixels(page), nextChart(page, "ports=")];
    await click(page, page.getByLabel("Lay over the gap").first());
    await page.getByText("unclaimed at ny-sw:Ethernet10").waitFor();
    assert.ok((await linePixels(page)) > before, range);
    const [{ measured_bps, claimed_bps, ports }] = (await chart).ways;
    const gaps = measured_bps.map((measured, step) => (ports[0].bps[step] === null ? 0 : measured - claimed_bps[step]));
    const step = gaps.indexOf(Math.max(...gaps));
    assert.ok(Math.abs(ports[0].bps[step] / gaps[step] - 1) < 0.25, `${range}: ${ports[0].bps[step]}, ${gaps[step]}`);
  }
  assert.deepEqual(page.troubles, []);
});

test("a suspect that cannot be drawn says so", async () => {
  const page = await open(browser);
  await page.route("**/timeline?*", (route) =>
    route.continue({
      url: route
        .request()
        .url()
        .replace(/&ports=.*/, ""),
    }),
  );
  await visit(page, `/links/ny-chi?span=${incident}&ports=ny-sw:Ethernet10`);
  await page.getByText("Nothing is drawn for ny-sw:Ethernet10").waitFor();
});

test("a chosen span fixes the range, and one that has aged out of a range is still on the chart", async () => {
  const page = await open(browser);
  await visit(page, "/links/ny-chi?range=15m");
  await page.getByRole("button", { name: "Copy as text" }).click();
  assert.match(await page.evaluate(() => navigator.clipboard.readText()), /\?range=\d+\.\.\d+\n$/);
  await page.getByRole("slider").first().focus();
  for (const key of ["Home", "Shift+PageDown", "Enter"]) await page.keyboard.press(key);
  const [start, end] = query(page, "range").split("..");
  assert.equal(end - start, 900);
  assert.ok(Math.abs(query(page, "span").split("..")[0] - start) <= 10, page.url());

  const chart = nextChart(page);
  await visit(page, `/links/ny-chi?range=15m&span=${start - 1800}..${start - 1500}`);
  const drawn = await chart;
  const first = Date.parse(drawn.start) / 1000;
  assert.ok(first <= start - 1800 && first + drawn.step_seconds * drawn.ways[0].measured_bps.length >= start - 1500);
  assert.deepEqual(page.troubles, []);
});

test("every page shows the shortest and the longest range that its picker offers", async () => {
  const page = await open(browser);
  for (const [address, longest] of [
    ["/", "30d"],
    ["/links", "30d"],
    [pages.fabric, "30d"],
    ["/links/ny-chi", "30d"],
    ["/links/ny-store1:eth0", "24h"],
    ["/links/ny-sw:Ethernet10", "24h"],
    ["/hosts", "30d"],
    [pages.host, "30d"],
    [pages.who, "7d"],
    [pages.address, "7d"],
    ["/reports/range", "365d"],
    ["/sources", "24h"],
    ["/changes", "365d"],
  ]) {
    await visit(page, `${address}?range=5m`);
    await pick(page);
    assert.equal((await offers(page)).at(-1), longest, address);
    assert.doesNotMatch(await page.innerText("main"), /Cannot show/, address);
    await click(page, picker(page).getByRole("button", { name: longest }));
    assert.doesNotMatch(await page.innerText("main"), /Cannot show|at most/, address);
  }
  assert.deepEqual(page.troubles, []);
});

test("of a range that is too long a page shows the end, and such a range cannot be typed", async () => {
  const page = await open(browser);
  for (const [address, words] of [
    ["/links/ny-sw:Ethernet10?range=7d", /shows at most 25 h.*Who used/s],
    ["/links/ny-chi?range=90d", /A chart has at most 62 days.*Who used/s],
    ["/sources?range=7d", /shows at most 25 h.*edge ports have an agent/s],
    [`${pages.who}?range=30d`, /shows at most 8 days.*chi-gpu4/s],
  ]) {
    await visit(page, address);
    assert.match(await page.innerText("main"), words);
    assert.doesNotMatch(await page.innerText("main"), /Cannot show/, address);
  }
  await pick(page);
  for (const [from, to, words] of [
    ["2020-01-01T00:00", "2020-01-10T00:00", /at most 8 days/],
    ["2200-01-01T00:00", "2200-01-02T00:00", /has not come yet/],
    ["2020-01-02T00:00", "2020-01-01T00:00", /must end after it starts/],
  ]) {
    await picker(page).getByLabel("From").fill(from);
    await picker(page).getByLabel("to", { exact: true }).fill(to);
    await picker(page).getByRole("button", { name: "Show" }).click();
    assert.match(await picker(page).getByRole("alert").innerText(), words);
  }
  assert.deepEqual([query(page, "range"), page.troubles], ["30d", []]);
});

test("a job that was idle in the range is no error, and leads to a longer one", async () => {
  const page = await open(browser);
  await visit(page, `/who/job:884213?range=${filled - 7200}..${filled - 6900}`);
  assert.doesNotMatch(await page.innerText("main"), /Cannot show/);
  await click(page, page.getByRole("link", { name: "Look in the last 7 days" }));
  await table(page, "Links").getByText("ny-chi").first().waitFor();
});

test("typed times stay when the zone changes, and are read in the new one", async () => {
  const page = await open(browser);
  await visit(page, "/changes");
  await pick(page);
  await picker(page).getByLabel("From").fill("2020-12-15T02:00");
  await picker(page).getByLabel("to", { exact: true }).fill("2020-12-15T04:00");
  await picker(page).getByLabel("Zone").selectOption("America/Chicago");
  assert.equal(await picker(page).getByLabel("From").inputValue(), "2020-12-15T02:00");
  await click(page, picker(page).getByRole("button", { name: "Show" }));
  assert.match(await page.innerText("main"), /2020-12-15 02:00:00 to 04:00:00 CST/);
});

test("a calendar month is a range, in the page's zone", async () => {
  const page = await open(browser);
  await visit(page, "/changes?zone=America/Chicago&range=2020-11");
  assert.match(await page.innerText("header"), /November 2020/);
  assert.equal((await download(page)).name, "reconcile-changes-2020-11-01T000000-to-2020-12-01T000000-CST.csv");
  await pick(page);
  assert.equal(await picker(page).getByLabel("Month").locator("option:enabled").count(), 13);
  await picker(page).getByLabel("Month").selectOption({ index: 13 });
  await settled(page);
  assert.ok((await page.innerText("main")).includes(`${query(page, "range")}-01 00:00:00 to`));
  assert.deepEqual(page.troubles, []);
});

test("a host's minutes are not carried over to the fleet, which has its own range again", async () => {
  const page = await open(browser);
  for (const range of [null, "30d"]) {
    await visit(page, `/hosts?range=${range ?? ""}`);
    await click(page, table(page, "Hosts").getByRole("link", { name: "aws-gpu17" }));
    assert.match(query(page, "range"), /^\d+\.\.\d+$/);
    const fact = await page.getByRole("link", { name: "gpu-2026.11" }).getAttribute("href");
    assert.equal(new URL(fact, page.url()).searchParams.get("range"), range);
    await click(page, nav(page, "Hosts"));
    assert.equal(query(page, "range"), range);
  }
  await visit(page, `${pages.host}?range=5m`);
  assert.equal(await nav(page, "Now").getAttribute("href"), "/");
  await visit(page, `${pages.host}?range=7d`);
  assert.equal(await nav(page, "Hosts").getAttribute("href"), "/hosts?range=7d");
});

test("regrouping leads back to the first page of each list", async () => {
  const page = await open(browser);
  // The tour has too few hosts for a second page.
  await page.route("**/api/v1/hosts?*", async (route) => {
    const answer = await (await route.fetch()).json();
    const many = Array.from({ length: 60 }, (_, at) => ({ ...answer.groups[0], value: `${answer.by} ${at}` }));
    await route.fulfill({ json: answer.by === "zone" ? answer : { ...answer, groups: many } });
  });
  await visit(page, "/hosts");
  for (const by of ["kernel", "zone"]) {
    await click(page, page.getByRole("link", { name: "Next" }));
    assert.match(await table(page, "Groups of hosts").locator("tbody th").first().innerText(), / 50$/);
    await page.getByLabel("By").selectOption(by);
    await settled(page);
    assert.equal(query(page, "groups"), null);
    assert.doesNotMatch(await table(page, "Groups of hosts").locator("tbody th").first().innerText(), / 50$/);
  }
});

test("a page past the end of any list is its last", async () => {
  const page = await open(browser);
  for (const [address, ...tables] of [
    ["/hosts?page=2&groups=9", "Hosts", "Groups of hosts"],
    ["/links?page=99999999999999999999999", "Links"],
    ["/sources?page=2&switches=2", "Agents", "Switches"],
    ["/changes?page=3", "Changes to the configuration"],
    [`${pages.who}?range=5m&page=2`, "Hosts"],
    [`${pages.address}?range=5m&page=2`, "Who talked to it"],
    [`${pages["host-week"]}&page=2`, "Incidents"],
  ]) {
    await visit(page, address);
    for (const name of tables) assert.ok(await table(page, name).locator("tbody tr").count(), `${address}: ${name}`);
  }
  await visit(page, "/?page=2");
  await page.getByRole("link", { name: /ny-chi NY->CHI FULL/ }).waitFor();
  assert.deepEqual(page.troubles, []);
});

test("a label that nobody has is said so, and the hosts are still shown", async () => {
  const page = await open(browser);
  await visit(page, "/hosts?by=<b>rak");
  assert.match(await page.innerText("main"), /No host has a label “<b>rak”.*grouped by image.*gpu-2026.11.*aws-gpu17/s);
  await page.getByLabel("By").selectOption("kernel");
  await settled(page);
  assert.doesNotMatch(await page.innerText("main"), /No host has a label/);
  assert.deepEqual(page.troubles, []);
});

test("the CSV files have a host's incident, a job's links and the audit log, and are named for their range", async () => {
  const page = await open(browser);
  await visit(page, "/hosts?cause=device_reset");
  const hosts = await download(page);
  const { causes } = json("hosts", "--cause=device_reset", "--name=aws-gpu17").hosts[0];
  const { start, end } = causes.find(({ cause, warning }) => cause === "device_reset" && !warning);
  const { incident: cause, incident_start, incident_end } = hosts.rows.find(({ host }) => host === "aws-gpu17");
  assert.deepEqual([cause, incident_start, incident_end], ["device_reset", start, end]);

  await visit(page, `/who/job:884213?range=${incident}`);
  const job = await download(page);
  const who = json("who", "job:884213", incident);
  const of = (kind, name, figure) =>
    job.rows.filter((row) => row.kind === kind).map((row) => [row[name], +row[figure]]);
  assert.ok(who.links.length && who.hosts.length);
  assert.deepEqual(
    of("link", "link", "bytes"),
    who.links.map(({ link, bytes }) => [link, bytes]),
  );
  assert.deepEqual(
    of("peer", "peer", "bytes"),
    who.peers.map(({ peer, bytes }) => [peer, bytes]),
  );
  assert.equal(of("host", "host", "rx_bytes").length, who.hosts.length);
  const stamp = (at) => new Date(at * 1000).toISOString().slice(0, 19).replaceAll(":", "");
  assert.equal(job.name, `reconcile-job-884213-${stamp(filled)}-to-${stamp(filled + 600)}-UTC.csv`);

  assert.throws(() => reconcile("unsilence", "S-9876"));
  await visit(page, "/changes");
  const { rows } = await download(page);
  const refused = rows.find(({ kind, detail }) => kind === "audit" && detail.includes("S-9876"));
  assert.deepEqual([refused.what, refused.outcome], ["silence/end", "refused"]);
  assert.ok(rows.some(({ kind, what }) => kind === "configuration" && what.includes("route")));

  for (const address of ["/", "/links", "/links/ny-chi", "/hosts", pages.host, pages.address]) {
    await visit(page, `${address}?range=${incident}`);
    assert.ok((await download(page)).name.endsWith(`-${stamp(filled)}-to-${stamp(filled + 600)}-UTC.csv`), address);
  }
  assert.deepEqual(page.troubles, []);
});

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { json, launch, open, reconcile, seriousAxeFindings, visit } from "./browser.js";

const browser = await launch();
after(() => browser.close());

const epoch = (time) => Math.floor(Date.parse(time) / 1000);
const squeezed = (text) => text.replaceAll("→", "->").replace(/\s+/g, " ").trim();
const { findings } = json("findings");
const [full, blind] = ["full", "blind"].map((kind) => findings.find((finding) => finding.kind === kind));
/** From before the switches' silence to ten minutes into the link's being full. */
const SPAN = `${epoch(blind.start) - 607}..${epoch(full.start) + 600}`;
const ADDRESS = `/reports/range?range=${SPAN}`;
const TEAMS = "Teams on ny-chi NY -> CHI";
/** What the margins leave of A4's 210 mm. */
const PAPER = { width: Math.floor((182 / 25.4) * 96), height: 1000 };

const items = (page, name) => page.getByRole("region", { name, exact: true }).getByRole("listitem").allInnerTexts();
const bytesIn = (within) =>
  within.locator("[data-bytes]").evaluateAll((cells) => cells.map((cell) => Number(cell.dataset.bytes)));
const sum = (values) => values.reduce((a, b) => a + b, 0);
/** The words of the cells that reach past the right edge. */
const offToTheSide = (cells) =>
  cells.evaluateAll((all) =>
    all.filter((one) => one.getBoundingClientRect().right > innerWidth + 1).map((one) => one.innerText),
  );

async function download(page, name) {
  const saved = page.waitForEvent("download");
  await page.getByRole("link", { name, exact: true }).click();
  const file = await saved;
  return { name: file.suggestedFilename(), text: readFileSync(await file.path(), "utf8") };
}

/** The server's answer for the page, after `change`. */
const answerWith = (page, change) =>
  page.route("**/api/v1/report?*", async (route) =>
    route.fulfill({ json: change(await (await route.fetch()).json()) }),
  );

test("what is open and critical comes first with its start, and what was resolved is marked and not counted", async () => {
  const page = await open(browser);
  await visit(page, ADDRESS);
  const toActOn = await items(page, "To act on");
  assert.match(toActOn[0], /critical.*began \d{4}-\d\d-\d\d \d\d:\d\d.*still open/s);
  const ranks = toActOn.map((item) => ["critical", "warning", "info"].indexOf(/critical|warning|info/.exec(item)[0]));
  assert.deepEqual(ranks, ranks.toSorted());
  assert.doesNotMatch(toActOn.join(), /BLIND/);
  assert.match(
    await page.innerText(".lead"),
    new RegExp(`^${toActOn.length} to act on \\(\\d critical\\); \\d resolved`),
  );
  const silences = (await items(page, "Resolved")).filter((item) => item.includes("BLIND"));
  assert.equal(silences.length, 1);
  assert.match(silences[0], /resolved.*critical.*began .*, resolved \d{4}/s);
  assert.deepEqual([...page.troubles, ...(await seriousAxeFindings(page))], []);
});

test("the page's sentences and figures are those of its command", async () => {
  const page = await open(browser);
  await visit(page, `${ADDRESS}&zone=Asia/Tokyo`);
  const words = await page.getByRole("button", { name: "Copy as command" }).getAttribute("title");
  assert.equal(words, `reconcile report ${SPAN} --zone=Asia/Tokyo`);
  await page.getByRole("button", { name: "Copy as text" }).click();
  const copied = squeezed(await page.evaluate(() => navigator.clipboard.readText()));
  for (const line of await page.locator("main li .faint, main dd div:not(:has(a))").allInnerTexts())
    assert.ok(copied.includes(squeezed(line)), `${line} is not in ${copied}`);
  const printed = squeezed(reconcile(...words.split(" ").slice(1)));
  for (const row of await page.getByRole("table", { name: TEAMS }).locator("tbody tr").allInnerTexts())
    assert.ok(printed.includes(squeezed(row).replaceAll("–", "-")), `${row} is not in ${printed}`);
});

test("every team is listed with its bytes, which add up, on the page and in the CSV", async () => {
  const page = await open(browser);
  await visit(page, ADDRESS);
  const table = page.getByRole("table", { name: TEAMS });
  const { measured_bytes } = json("explain", "ny-chi", SPAN).directions[0];
  const rows = await bytesIn(table.locator("tbody"));
  assert.deepEqual([sum(rows), await bytesIn(table.locator("tfoot"))], [measured_bytes, [measured_bytes]]);
  const [, whileFull] = /vision\s+[\d,]+ [GT]B\s+[\d.]+%\s+(\d+)%/.exec(await table.innerText());
  assert.ok(whileFull > 50, whileFull);
  assert.match(await page.innerText("main"), /While full: u1001 \d+%/);

  const [heading, first] = (await download(page, "CSV")).text.split("\n").map((line) => line.split(","));
  const cell = (column) => Number(first[heading.indexOf(column)]);
  assert.deepEqual(
    ["platform", "speech", "vision"].map((team) => cell(`team_bytes:${team}`)),
    rows.slice(0, 3),
  );
  const columns = ["unclaimed_bytes", ...heading.slice(heading.indexOf("no_team_bytes"))];
  assert.equal(sum(columns.map(cell)), measured_bytes);
});

test("on a phone each of many teams is in sight, as text", async () => {
  const page = await open(browser, { viewport: { width: 390, height: 844 } });
  const names = Array.from({ length: 12 }, (_, at) => `<b>a-team-with-a-long-name-and-no-spaces-${at}</b>`);
  await answerWith(page, (report) => {
    report.links[0].teams.unshift(...names.map((team) => ({ ...report.links[0].teams[0], team })));
    return report;
  });
  await visit(page, ADDRESS);
  const table = page.getByRole("table", { name: TEAMS });
  assert.deepEqual((await table.locator("tbody td:first-child").allInnerTexts()).slice(0, 12), names);
  assert.deepEqual(await offToTheSide(table.locator("td, th")), []);
  assert.deepEqual(await offToTheSide(page.locator("td .badge")), []);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
});

test("the files are downloaded, in the chosen zone, and each range has its own name", async () => {
  const page = await open(browser);
  const names = [];
  for (const range of ["2026-12-01..2026-12-03", "2026-12-04..2026-12-04"]) {
    await visit(page, `/reports/range?zone=America/Chicago&range=${range}`);
    names.push((await download(page, "CSV")).name);
  }
  assert.deepEqual(names, [
    "reconcile-2026-12-01T000000-to-2026-12-04T000000-CST.csv",
    "reconcile-2026-12-04T000000-to-2026-12-05T000000-CST.csv",
  ]);
  const { name, text } = await download(page, "HTML");
  assert.equal(name, "reconcile-2026-12-04T000000-to-2026-12-05T000000-CST.html");
  assert.match(
    text,
    /<title>Reconcile Fri 4 Dec \(simulated\):.*Fri 2026-12-04 00:00:00 to Sat 2026-12-05 00:00:00 CST/s,
  );
  await page.getByRole("button", { name: "Copy as text" }).click();
  assert.match(await page.evaluate(() => navigator.clipboard.readText()), /^Reconcile Fri 4 Dec \(simulated\):/);
  const refused = await page.request.get("/api/v1/report.html?zone=Mars");
  assert.match((await refused.json()).error, /not a zone/);
});

test("no length of time is from outside the span, and a finding on its first day is not on its second", async () => {
  const page = await open(browser);
  const start = epoch(blind.start) + 131;
  await visit(page, `/reports/range?range=${start}..${start + 120}`);
  const silent = await page.innerText("main");
  assert.match(silent, /BLIND in \w+, \w+ for 2m:.*In this span: 2 min\./s);
  assert.match(silent, /2 of 2 switches silent \(\S+ 2 min, \S+ 2 min\)/);
  await visit(page, `/reports/range?range=${epoch(full.start) + 200}..${epoch(full.start) + 380}`);
  const busy = await page.innerText("main");
  assert.match(busy, /ny-chi full 3 min.*FULL 3m\b/s);
  assert.doesNotMatch(silent + busy, /day 2/i);
});

test("a span with no data gives no all-clear", async () => {
  const page = await open(browser);
  await visit(page, "/reports/2026-06-01");
  for (const text of [await page.innerText("main"), (await download(page, "HTML")).text.split("</style>")[1]]) {
    assert.match(text, /not known whether anything went wrong/);
    assert.doesNotMatch(text, /No exceptions|nothing|none|no cause|balanced|never</i);
  }
});

test("a link that has not come up is still down", async () => {
  const page = await open(browser);
  await answerWith(page, (report) => {
    const down = [{ start: report.start, end: report.end }];
    Object.assign(report.links[0], { down, down_seconds: 3600, still_down: true });
    return report;
  });
  await visit(page, "/reports/range?range=1h");
  assert.match(await page.innerText("main"), /ny-chi is still down: 60 min, from /);
});

test("a report that an earlier release stored is shown with what it has", async () => {
  const page = await open(browser);
  await answerWith(page, (report) => {
    report.exceptions.forEach((one) => Object.assign(one, { state: null, last_seen: null, resolved_at: null }));
    report.links.forEach((way) => Object.assign(way, { teams: [], top_user_while_full: null }));
    return { ...report, hosts_checked: null };
  });
  await visit(page, ADDRESS);
  const text = await page.innerText("main");
  assert.match(text, /To act on.*FULL.*Largest teams: platform \d+%/s);
  assert.doesNotMatch(text, /still open|undefined|NaN/);
  assert.deepEqual(page.troubles, []);
});

test("on A4 the page and the file keep every column and their legend", async () => {
  const page = await open(browser, { viewport: PAPER, colorScheme: "dark" });
  await visit(page, ADDRESS);
  const { text } = await download(page, "HTML");
  const file = await open(browser, { viewport: PAPER });
  await file.setContent(text);
  for (const one of [page, file]) {
    await one.emulateMedia({ media: "print" });
    assert.deepEqual(await offToTheSide(one.locator("main td, main th")), []);
    assert.match(squeezed(await one.locator(".legend").first().innerText()), /^load gap not measured$/);
    const inks = await one
      .locator(".legend i, .legend rect")
      .evaluateAll((keys) =>
        keys.map((key) => key instanceof SVGElement || getComputedStyle(key).printColorAdjust === "exact"),
      );
    assert.ok(inks.length >= 3 && inks.every(Boolean));
    assert.equal(await one.locator("button:visible, .button:visible, nav:visible").count(), 0);
  }
  assert.equal(await page.evaluate(() => getComputedStyle(document.documentElement).colorScheme), "light");
  assert.match(await page.innerText("header"), /Simulated data/);
});

// "Copy as command" gives the figures that the page shows, also when it is run after more data has come in.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, afterEach, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { json, launch, open, reconcile, server, tourPages, visit } from "./browser.js";

const [browser, pages] = [await launch(), tourPages()];
after(() => browser.close());
afterEach(() => Promise.all(browser.contexts().map((context) => context.close())));

const get = async (route) => (await fetch(`${server}/api/v1/${route}`)).json();
const only =
  (...keys) =>
  (answer) =>
    Object.fromEntries(keys.map((key) => [key, answer[key]]));
const each =
  (list, ...keys) =>
  (answer) =>
    answer[list].map(only(...keys));

/** Counts stay exact. A share's last digits depend on the order of its sum. */
const rounded = (figures) =>
  JSON.parse(JSON.stringify(figures), (_, value) =>
    typeof value === "number" && value % 1 ? value.toPrecision(9) : value,
  );

const byWay = (ways) => ways.toSorted((a, b) => a.from.localeCompare(b.from));
const WAY = ["from", "condition", "verdict"];
/** A list of links, as the page has it under `key` and as the command prints it. */
const linkList = (route, key) => ({
  route,
  shown: (answer) =>
    answer[key].map(({ link, ways }) => [
      link,
      byWay(ways).map((way) => ({ ...only(...WAY)(way), load: way.load, bps: way.measured_bps })),
    ]),
  printed: ({ links }) =>
    links.map(({ link, directions }) => [
      link,
      byWay(directions).map((way) => ({
        ...only(...WAY)(way),
        load: way.utilisation,
        bps: way.measured_bytes && Math.round((way.measured_bytes * 8) / way.seconds),
      })),
    ]),
});
/** The answer of a route, of which the page and the command have the same `figures`. */
const same = (route, figures) => ({ route, shown: figures, printed: figures });

const LINKS = linkList("link-list", "links");
const BOOKS = same("explain", each("directions", "start", "end", "measured_bytes", "unclaimed_bytes", "claims"));
const WHO = same("who", (who) => [
  each("hosts", "host", "rx_bytes", "tx_bytes")(who),
  each("links", "link", "bytes", "measured_bytes")(who),
  only("peers", "traffic")(who),
]);
const HOST = same("host", only("start", "end", "causes", "coverage", "incident_count"));
const HOSTS = same("hosts", (all) => [only("start", "end", "by", "total", "groups")(all), each("hosts", "name")(all)]);
/** Findings open and close whatever the span, so their command is run at once. */
const FINDINGS = { ...same("findings", each("findings", "id", "state")), atOnce: true };
const WAN = linkList("overview", "wan");
const REPORT = same("report", each("links", "from", "measured_bytes", "unclaimed_bytes", "p95_bps"));
const STATUS = same("status", ({ agents, switches }) => [...agents, ...switches].map(({ name }) => name).sort());
const COVERAGE = same("coverage", only("bytes", "bytes_with_agents", "openings"));
const CHANGES = [
  same("silences", only("silences")),
  same("changes", only("changes", "steps")),
  same("audit", only("entries")),
];

const now = Math.floor(Date.now() / 1000);
const past = `${now - 603}..${now - 204}`;

/** Each address, and what each line of its command answers. */
const PAGES = [
  ["/", FINDINGS, WAN],
  [`/?range=${past}`, { ...FINDINGS, having: "live" }, FINDINGS, WAN],
  ["/links", LINKS],
  ["/links?range=7d", LINKS],
  [`/links?range=${past}&site=ny&role=host&sort=load`, LINKS],
  ["/links?range=5m&text=chi-sw%3A&sort=name&accepted=yes", LINKS],
  [pages.fabric, linkList("fabric", "books")],
  ["/links/ny-chi?range=5m", BOOKS],
  [`/links/ny-chi?range=1h&span=${past}&by=team`, BOOKS],
  ["/links/ny-store1:eth0?range=5m", { ...BOOKS, having: "words" }],
  [pages.finding, same("finding", only("id", "start", "when_opened"))],
  ["/findings/test", same("test-pages", only("test_pages"))],
  ["/hosts?cause=zombie_cgroups&by=kernel&text=gpu1", HOSTS],
  ["/hosts?by=nobodys", HOSTS],
  [pages.host, HOST],
  [`${pages.who}?range=5m`, WHO],
  [`${pages.who}?range=30d`, WHO],
  [`${pages.address}?range=5m`, WHO],
  ["/reports/range?range=1h", REPORT],
  // The coverage of the minute under way still moves a little as more of that minute comes in.
  [`/sources?range=${past}&text=gpu%201'%3B`, STATUS, COVERAGE],
  [`/sources?range=${past}&text=chi`, STATUS, COVERAGE],
  ["/changes?range=7d", ...CHANGES],
];

/** Waits until the tour has delivered the window that ends at `end`, in milliseconds. */
async function delivered(end) {
  const isIn = ({ state, last_seen }) => state !== "reporting" || Date.parse(last_seen) >= end;
  for (;;) {
    const { agents, switches } = await get("status");
    if ([...agents.filter(({ name }) => !name.startsWith("aws-")), ...switches].every(isIn)) return;
    await pause(200);
  }
}

const WINDOW = (await get("overview")).window_seconds * 1000;
const windows = new Map();
/** The same for the last window that is `age` milliseconds old. */
function onTime(age) {
  const end = Math.floor((Date.now() - age) / WINDOW) * WINDOW;
  if (!windows.has(end)) windows.set(end, delivered(end));
  return windows.get(end);
}

/** The page's command, its exact figures, and the answers that it was drawn from. */
async function look(page, address) {
  const responses = [];
  const note = (response) => responses.push(response);
  page.on("response", note);
  await visit(page, address);
  page.off("response", note);
  await page.getByRole("button", { name: "Copy as command" }).click();
  const read = async (response) => ({ url: new URL(response.url()), body: await response.json() });
  return {
    lines: (await page.evaluate(() => navigator.clipboard.readText())).split("\n"),
    bytes: await page.locator("[data-bytes]").evaluateAll((cells) => cells.map((cell) => cell.dataset.bytes)),
    answers: await Promise.all(responses.filter((one) => one.url().includes("/api/")).map(read)),
  };
}

const inShell = (line) =>
  execFileSync("sh", ["-c", `reconcile() { "$RECONCILE" "$@" --json; }; ${line}`], {
    encoding: "utf8",
    maxBuffer: 1e9,
  });

test("every page's command gives the page's figures", async (t) => {
  const page = await open(browser);
  // A page that is out of sight keeps its answers.
  await page.addInitScript(() => Object.defineProperty(document, "hidden", { value: true }));
  // On a busy machine the tour can be later than agents are.
  await page.route(/\/api\/.*end=/, (route) => onTime(2000).then(() => route.continue()));
  const seen = [];
  for (const [address, ...parts] of PAGES) {
    const got = await look(page, address);
    seen.push({ ...got, early: got.lines.map((line, at) => parts[at]?.atOnce && inShell(line)) });
  }
  assert.deepEqual(page.troubles, []);
  await onTime(-WINDOW);

  for (const [at, [address, ...parts]] of PAGES.entries()) {
    await t.test(address, () => {
      const { lines, bytes, answers, early } = seen[at];
      assert.equal(lines.length, parts.length, lines.join("\n"));
      const outputs = lines.map((line, at) => early[at] || inShell(line));
      parts.forEach(({ route, having, shown, printed }, line) => {
        const isOwn = ({ url }) =>
          url.pathname === `/api/v1/${route}` &&
          (having ? url.searchParams.has(having) : !url.searchParams.has("live"));
        const [got, wanted] = [printed(JSON.parse(outputs[line])), shown(answers.findLast(isOwn).body)].map(rounded);
        assert.deepEqual(got, wanted, lines[line]);
      });
      const numbers = new Set(outputs.join().match(/-?\d+/g));
      if (!address.startsWith("/findings/") && !address.startsWith("/hosts/"))
        for (const figure of bytes) assert.ok(numbers.has(figure), `${figure} is not from ${lines}`);
    });
  }
});

test("Reports has the command for its latest report, and none while there is none", async () => {
  const page = await open(browser);
  const edition = { date: "2026-12-15", revision: 2, made_at: "2026-12-16T06:00:00Z", summary: "all is well" };
  for (const [reports, commands] of [
    [[], []],
    [[edition], ["reconcile report 2026-12-15 --revision=2"]],
  ]) {
    await page.route("**/api/v1/reports", (route) => route.fulfill({ json: { zone: "UTC", reports } }));
    await visit(page, "/reports");
    const buttons = page.getByRole("button", { name: "Copy as command" });
    assert.deepEqual(await buttons.evaluateAll((all) => all.map(({ title }) => title)), commands);
  }
});

test("a finding's own command, and its link's page, have the figures of its answer", async () => {
  const { command, from, latest, when_opened } = json("finding", pages.finding.split("/")[2]);
  const measured = ({ directions }) => directions.find((way) => way.from === from).measured_bytes;
  assert.equal(measured(JSON.parse(inShell(command))), measured(latest.explanation), command);

  const page = await open(browser);
  await visit(page, `${pages.finding}?when=when_opened`);
  await visit(page, await page.getByRole("link", { name: "See it on the link" }).getAttribute("href"));
  const cell = page.getByRole("group", { name: "Who used it" }).first().locator("[data-bytes]").last();
  assert.equal(Number(await cell.getAttribute("data-bytes")), measured(when_opened.explanation));
});

test("the commands say in words what they were filtered and sorted by", () => {
  assert.match(reconcile("links", "--for=7d", "--sort=gap"), /only links between sites.*GAP\n.*ny-chi.*b\/s\n/s);
  assert.match(reconcile("links", "--name=nothing"), /^No link matches, of \d+ in all/);
  assert.match(reconcile("hosts", "--by=image", "--name=gpu17"), /IMAGE.*HOST.*\naws-gpu17 /s);
  assert.match(reconcile("status", "--name=ny-sw"), /^1 of 1 switch with "ny-sw" in the name.*No agent has that/s);
  assert.match(reconcile("changes"), /route ny -> chi was added\n\s+after: links: ny-chi/);
});

// What things are called: the squeezed, appliances, peers, the search box, and the wording of every page.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { json, launch, open, reconcile, server, settled, tourPages, visit } from "./browser.js";

const browser = await launch();
after(() => browser.close());

const table = (page, name) => page.getByRole("group", { name, exact: true });
const search = async (text) => (await fetch(`${server}/api/v1/search?${new URLSearchParams({ text })}`)).json();
const full = json("findings", "--open").findings.find((finding) => finding.kind === "full");
const began = Math.floor(Date.parse(full.start) / 1000);
const incident = `${began}..${began + 600}`;

/** What a command that must be refused says. */
function refusal(...words) {
  try {
    reconcile(...words);
  } catch (error) {
    return error.stderr;
  }
  assert.fail(`${words.join(" ")} was answered`);
}

test("the same workloads are squeezed under every grouping, each named once", async () => {
  const page = await open(browser);
  const squeezed = (text) => /^SQUEEZED.*?\n\n/ms.exec(text)[0];
  const printed = squeezed(reconcile("explain", "ny-chi", incident));
  for (const by of ["", "user", "program", "job", "team", "host", "service", "port"]) {
    await visit(page, `/links/ny-chi?range=${incident}&by=${by}`);
    const names = await table(page, "Squeezed").locator("td:first-child").allInnerTexts();
    assert.deepEqual(
      names.map((name) => name.replace(/\s+/g, " ").trim()),
      [
        "svc-mirror mirrord mirror.service on chi-cache1 · team platform",
        "u1002 python3 train.py job 883970 on 5 hosts · team speech",
      ],
      by,
    );
    assert.match(await page.innerText("main"), /2 workloads (are|were) squeezed/, by);
    if (by) assert.equal(squeezed(reconcile("explain", "ny-chi", incident, `--by=${by}`)), printed, by);
  }
  assert.deepEqual(page.troubles, []);
});

test("a suspect appliance's page says what it is, whose, and in which finding", async () => {
  const page = await open(browser);
  await visit(page, `/links/ny-chi?range=${incident}`);
  await page.getByRole("link", { name: "ny-sw:Ethernet10" }).first().click();
  await settled(page);
  const card = page.locator("section", { has: page.getByRole("heading", { name: "ny-nas3", exact: true }) });
  const says = new RegExp(`an appliance with no agent.*storage.*${full.id}\\s.*open, strong suspect`, "s");
  assert.match(await card.innerText(), says);
  assert.doesNotMatch(await page.innerText("main"), /add a \[\[link\]\]|network →/);
  await card.getByRole("link", { name: "198.18.0.10" }).click();
  await page.getByRole("heading", { level: 1, name: "address 198.18.0.10" }).waitFor();
  await settled(page);
  assert.match(await card.innerText(), says);
  await card.getByRole("link", { name: full.id, exact: true }).click();
  await page.getByRole("heading", { level: 1, name: `Finding ${full.id}` }).waitFor();

  await visit(page, "/links/ny-nas2");
  assert.match(await page.innerText("main"), /ny-nas2.*an appliance.*no finding of this time/s);
  for (const words of [
    ["explain", "ny-nas3"],
    ["who", "198.18.0.10"],
  ]) {
    const text = reconcile(...words, incident).replaceAll("\n", " ");
    assert.match(text, new RegExp(`ny-nas3.*an appliance of team storage.*strong SUSPECT in .*${full.id}\\b`));
  }
  assert.deepEqual(page.troubles, []);
});

test("a peer with an agent has its name, on a host's page and on its link's", async () => {
  const page = await open(browser);
  for (const [address, flow] of [
    ["/hosts/chi-gpu1", /ny-store1 → chi-gpu1/],
    ["/links/chi-gpu1:eth0", /ny-store1 → chi-gpu1/],
    ["/links/ny-mirror1:eth0", /ny-mirror1 → chi-cache1/],
  ]) {
    await visit(page, address);
    const text = await page.innerText("main");
    assert.match(text, flow, address);
    assert.doesNotMatch(text, /198\.1[89]\.\d/, address);
  }
  assert.match(reconcile("explain", "chi-gpu1"), /ny-store1 -> chi-gpu1/);
  assert.deepEqual(page.troubles, []);
});

test("search takes names as people write them, and offers only what exists", async () => {
  const page = await open(browser);
  await visit(page, "/sources");
  const box = page.getByRole("combobox", { name: /^Search/ });
  for (const [text, address] of [
    ["ny-sw:Et1", "/links/ny-store1:eth0"],
    ["Ethernet4", "/links/chi-gpu1:eth0"],
    ["Job 884213", "/who/job:884213"],
    [`${full.summary} [${full.id}]`, `/findings/${full.id}`],
    ["Vision", "/usage?by=team"],
  ]) {
    await box.fill(text);
    await box.press("Enter");
    await page.waitForURL((url) => decodeURIComponent(url.pathname + url.search) === address);
  }
  for (const [text, first] of [
    ["NY-SW Et12", "ny-sw:Ethernet12"],
    ["NY -> CHI", "ny-chi"],
    ["chi-gpu1.example.com", "chi-gpu1"],
    ["198.18.0.1:22", "ny-store1"],
    ["ny-nas2:/data", "ny-sw:Ethernet9"],
    ["JobId=883970", "883970"],
  ])
    assert.equal((await search(text)).hits[0]?.name, first, text);

  await visit(page, "/sources");
  await box.fill("ny-sw:Ethernet99");
  await page.getByText("Nothing has that name. These are like it:").waitFor();
  const offered = page.getByRole("listbox", { name: "Matches" });
  assert.doesNotMatch(await offered.innerText(), /Ethernet99/);
  assert.equal(await offered.getByRole("option", { selected: true }).count(), 0);
  await box.press("ArrowDown");
  await box.press("Enter");
  await page.waitForURL((url) => decodeURIComponent(url.pathname) === "/links/ny-sw:Ethernet9");
});

test("a refusal never suggests what was typed, and says what else the name is", () => {
  assert.match(refusal("who", "job:884213", `${began - 3000}..${began - 2700}`), /in that time; it (has|last) moved/);
  assert.match(refusal("who", "job:u1001"), /did you mean user:u1001\b/);
  assert.match(refusal("who", "chi-gpu1"), /it is a host/);
  assert.match(refusal("host", "ny-nas3"), /no agent: ask `reconcile explain ny-sw:Ethernet10`/);
  assert.doesNotMatch(refusal("export", "claims", "--source", "ny-sw"), /mean.*ny-sw/);
  assert.equal(json("who", "Job 884213").owners[0].job, "884213");
});

const NOUNS =
  "agents|days|findings|groups|hosts|incidents|links|members|packets|ports|reports|samples|slots|switches|times|workloads";
const SLIPS = {
  "a count of none": new RegExp(`(?<![\\w.,:-])0 (more|other|closed|waiting|in spools|at risk|is|are|${NOUNS})\\b`),
  "a plural of one": new RegExp(`(?<![\\w.,:-])1 (other |more |earlier |open |edge )?(${NOUNS}|are|were|time)\\b`),
  "all of one or two": /\ball [012]\b(?![.,:]\d)/,
  "a raw number": /\+\/-\d{5}|(?<![\w.:-])\d{5,}\.\d|\d\.\d{5}|\de[+-]\d/,
  "a doubled word": /\b([a-z]{2,}) \1\b(?![-.:@])|unknown, unknown|\b(from to|to from)\b/,
  // The audit log quotes requests, in which null is a value.
  "a missing value": /(?<!":)\b(undefined|NaN|null|Infinity)\b|\[object|\(\)|, ,| [,;] /,
  "a port without its number": /\b(TCP|UDP) \+/,
};
/** Cells are apart, so that a figure is not read with the next column's words. */
const slips = (text) =>
  text
    .split(/\t|\n| {2}/)
    .flatMap((line) => Object.keys(SLIPS).flatMap((kind) => (SLIPS[kind].test(line) ? [`${kind}: ${line}`] : [])));

test("the sweep knows each kind of slip", () => {
  const known = ["and 0 more are at risk", "1 reports", "all 2 times", "+/-36544742.0", "from to a to to b", "TCP +"];
  for (const text of [...known, "on undefined"]) assert.equal(slips(text).length, 1, text);
});

test("no page and no command has such a slip, over a short range, a long one and an empty one", async () => {
  const page = await open(browser);
  const ranges = [
    `${began - 1800}..${began - 1740}`,
    `${began - 80000}..${began}`,
    `${began - 90000}..${began - 89000}`,
  ];
  const more = ["/links/ny-chi", "/links/ny-nas3", "/hosts", "/hosts/aws-gpu12", "/who/198.18.0.1"];
  const found = [];
  for (const address of [
    ...Object.values(tourPages()),
    ...more.flatMap((path) => ranges.map((range) => `${path}?range=${range}`)),
  ]) {
    await visit(page, address);
    found.push(...slips(await page.innerText("main")).map((slip) => `${address}: ${slip}`));
  }
  const commands = ["explain ny-chi", "explain chi-gpu4", "links", "hosts", "host aws-gpu12", "findings", "coverage"];
  for (const command of ["status", ...commands.flatMap((one) => [incident, ranges[2]].map((time) => `${one} ${time}`))])
    found.push(...slips(reconcile(...command.split(" "))).map((slip) => `${command}: ${slip}`));
  assert.deepEqual(found, []);
});

test("what is over is told in the past tense, and what goes on in the present", async () => {
  const page = await open(browser);
  await visit(page, `/links/ny-chi?range=${began}..${began + 300}`);
  assert.match(await page.innerText("main"), /was FULL.* took \d+% of the traffic\. 2 workloads were squeezed/s);
  await visit(page, "/links/ny-chi?range=5m");
  assert.match(await page.innerText("main"), /is FULL.* takes \d+% of the traffic/s);
});

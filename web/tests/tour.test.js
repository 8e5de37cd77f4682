import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { json, launch, open, reconcile, seriousAxeFindings, server, settled, tourPages, visit } from "./browser.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const [browser, pages] = [await launch(), tourPages()];
after(() => browser.close());

const get = async (route) => (await fetch(`${server}/api/v1/${route}`)).json();
const ago = (minutes) => new Date(Date.now() - minutes * 60000).toISOString();
const query = (page, key) => new URL(page.url()).searchParams.get(key);

async function click(page, name, role = "link") {
  await page.locator("main").getByRole(role, { name }).first().click();
  await settled(page);
}

async function copied(page, what) {
  await click(page, `Copy as ${what}`, "button");
  return page.evaluate(() => navigator.clipboard.readText());
}

/** What the page's own command answers. */
const asCommand = async (page) => json(...(await copied(page, "command")).split(" ").slice(1));
const bytesIn = (table) =>
  table.locator("[data-bytes]").evaluateAll((cells) => cells.map((cell) => Number(cell.dataset.bytes)));
const bytesOf = (way) => [
  ...way.claims.map((row) => row.bytes),
  way.claimed_bytes,
  way.unclaimed_bytes,
  way.measured_bytes,
];

test("on a phone, two clicks lead from Now to the user who filled the link", async () => {
  const page = await open(browser, { viewport: { width: 390, height: 844 } });
  await visit(page, "/");
  await click(page, /ny-chi NY->CHI FULL .* u1001 rsync job 884213/);
  assert.match(await page.innerText("main"), /would have paged.*Ask u1001 to limit or stop job 884213/s);
  await click(page, "u1001");
  assert.match(await page.innerText(".lead"), /u1001\s+SQUEEZED .*mirrord.* on ny-chi/);
  const who = await asCommand(page);
  assert.deepEqual(
    await bytesIn(page.getByRole("group", { name: "Links" })),
    who.links.map((used) => used.bytes),
  );
  assert.deepEqual(page.troubles, []);
});

test("a dragged span is explained with the command line's figures and words, however it is grouped", async () => {
  const page = await open(browser);
  await visit(page, "/links/ny-chi?range=1h");
  const { x, y, width } = await page.locator(".u-over").first().boundingBox();
  await page.mouse.move(x + width * 0.78, y + 50);
  await page.mouse.down();
  await page.mouse.move(x + width * 0.94, y + 50, { steps: 4 });
  await page.mouse.up();
  await settled(page);
  const span = query(page, "span");
  const [start, end] = span.split("..").map(Number);
  assert.ok(Math.abs(end - start - 0.16 * 3600) < 30, span);

  const table = page.getByRole("group", { name: "Who used it" }).first();
  for (const [by, first] of [
    ["owner", /u1001 rsync job 884213/],
    ["user", /u1001/],
    ["program", /rsync/],
    ["job", /job 884213/],
    ["team", /team vision/],
    ["host", /chi-gpu1/],
  ]) {
    await page.getByRole("group", { name: "Group by" }).getByRole("link", { name: by }).click();
    await settled(page);
    assert.deepEqual(await bytesIn(table), bytesOf((await asCommand(page)).directions[0]), by);
    assert.match(await table.locator("tbody tr").first().innerText(), first);
  }
  await visit(page, `/links/ny-chi?range=1h&span=${span}`);
  assert.ok((await copied(page, "text")).startsWith(reconcile("explain", "ny-chi", span)));
  assert.match(
    await page.innerText("main"),
    /came in by ny-sw:Ethernet10 \(ny-nas3, 198\.18\.0\.10, appliance.*left by chi-sw:Ethernet11 \(chi-nas1/s,
  );
  assert.match(
    await page
      .getByRole("img", { name: /^From owners/ })
      .first()
      .textContent(),
    /u1001 rsync.*unclaimed.*ny-chi.*CHI/s,
  );

  await page.getByLabel("Lay over the gap").first().check();
  await page.getByText("unclaimed at ny-sw:Ethernet10").waitFor();
  await page.goBack();
  await page.goForward();
  await settled(page);
  assert.ok(await page.getByLabel("Lay over the gap").first().isChecked());

  const saved = page.waitForEvent("download");
  await click(page, "CSV", "button");
  const measured = json("explain", "ny-chi", span).directions[0].measured_bytes;
  assert.ok(readFileSync(await (await saved).path(), "utf8").includes(`"measured",${measured},`));
  assert.deepEqual(page.troubles, []);
});

test("the chart's figures are the simulation's, from samples and from rollups, and missing time is never zero", async () => {
  for (const minutes of [140, 1440]) {
    const { start, step_seconds, from_rollups, ways } = await get(
      `timeline?link=ny-chi&start=${ago(minutes)}&end=${ago(0)}&ports=ny-sw:Ethernet10`,
    );
    const [{ measured_bps, claimed_bps, owners, gaps, ports }, back] = ways;
    const full = Date.parse(json("finding", pages.finding.split("/")[2]).start);
    const step = (after) => Math.floor(((full - Date.parse(start)) / 1000 + after * 60) / step_seconds);
    assert.equal(from_rollups, minutes > 180);
    assert.ok(Math.abs(measured_bps[step(10)] / 9.9e9 - 1) < 0.03, `${measured_bps[step(10)]}`);
    assert.equal(
      claimed_bps[step(10)],
      owners.reduce((sum, layer) => sum + layer.bps[step(10)], 0),
    );
    assert.ok(measured_bps.slice(step(-88), step(-72)).includes(null) && !measured_bps.includes(0));
    assert.ok(
      gaps.length && gaps.every((gap) => Date.parse(gap.start) > full - 300000) && !back.gaps.length,
      JSON.stringify(gaps),
    );
    const gap = from_rollups ? measured_bps[step(10)] - claimed_bps[step(10)] : gaps.at(-1).unclaimed_bps;
    assert.ok(Math.abs(ports[0].bps[step(10)] / gap - 1) < 0.15);
  }
  const page = await open(browser);
  await visit(page, "/links/ny-chi?range=2h");
  await page.getByText("not measured").first().waitFor();
});

test("three clicks lead from Now to the leaking unit, the stalled core and its stack", async () => {
  const page = await open(browser);
  await visit(page, "/");
  await click(page, /2 hosts: NIC RESET/);
  assert.match(await page.innerText("main"), /root cause.*ecs-agent\.service/s);
  await click(page, "See it on aws-gpu17");
  const [shown, { causes }] = [await page.innerText("main"), await asCommand(page)];
  assert.deepEqual(
    causes.map(({ cause }) => cause),
    ["zombie_cgroups", "cpu_starvation", "device_reset"],
  );
  for (const text of [causes[0].remedy, ...causes.flatMap(({ evidence }) => evidence.map((step) => step.text))]) {
    assert.ok(shown.toLowerCase().includes(text.toLowerCase()), text);
  }
  assert.match(shown, /Core 41 at .*100% in the kernel.*serves eth0 queue 5.*kubelet.*mem_cgroup_nr_lru_pages 86%/s);
  assert.equal(await page.getByText("▼ reset").count(), 1);
  await click(page, "Compare them");
  assert.match(
    await page.getByRole("group", { name: "Groups of hosts" }).innerText(),
    /gpu-2026.11\s+3\s+3\s+0\s.*gpu-2026.10\s+0\s+0\s+7\s/s,
  );
  assert.deepEqual(page.troubles, []);
});

test("a job has its filer and its odd host, from samples and from rollups", async () => {
  for (const length of ["1h", "2d"]) {
    const { from_rollups, hosts, peers, links } = json("who", "job:883970", "--for", length);
    assert.deepEqual(
      [from_rollups, peers[0].peer, hosts.filter((host) => host.odd).map(({ host }) => host)],
      [length === "2d", "ny-nas2", ["chi-gpu4"]],
    );
    assert.match(links[0].squeezed_by.join(), /u1001's rsync/);
  }
  const page = await open(browser);
  await visit(page, pages.who);
  assert.match(
    await page.getByRole("group", { name: "Hosts" }).locator("tbody tr").first().innerText(),
    /chi-gpu4.*odd one/s,
  );
});

for (const [look, options] of Object.entries({
  light: {},
  "dark and narrow": { colorScheme: "dark", viewport: { width: 390, height: 844 } },
})) {
  test(`every page, ${look}, says that it is simulated, fits, and has no error and no serious axe finding`, async () => {
    const page = await open(browser, options);
    for (const address of Object.values(pages)) {
      await visit(page, address);
      assert.match(await page.innerText("header"), /Simulated data.*Data .* old/s, address);
      assert.doesNotMatch(await page.innerText("main"), /Cannot show|undefined|NaN/, address);
      assert.ok(
        await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
        `${address} is too wide`,
      );
      assert.deepEqual([...page.troubles, ...(await seriousAxeFindings(page))], [], address);
    }
  });
}

test("the keyboard alone searches and chooses a span, and the range and zone go along", async () => {
  const page = await open(browser);
  await visit(page, "/?range=1h&zone=Asia/Calcutta");
  for (const [text, title] of [
    ["198.19.0.4", "chi-gpu1"],
    ["198.18.0.0/16", "prefix 198.18.0.0/16"],
    ["8842", "job 884213"],
    ["worker-17", "pod train-7f9c-worker-17"],
    ["ny-nas3", "ny-sw:Ethernet10"],
    ["WAN-0042", "ny-chi"],
  ]) {
    await page.keyboard.press("/");
    await page.keyboard.type(text);
    await page.keyboard.press("Enter");
    await page.getByRole("heading", { level: 1, name: new RegExp(title.replace("pod ", "pod .*")) }).waitFor();
    await settled(page);
  }
  assert.match(await copied(page, "text"), / IST /);
  await page.getByRole("slider").first().focus();
  for (const key of ["PageUp", "Shift+PageUp", "Shift+PageUp", "Enter"]) await page.keyboard.press(key);
  const [start, end] = query(page, "span").split("..");
  const [first, last] = query(page, "range").split("..");
  assert.deepEqual([end - start, last - first], [210, 3600]);
  assert.deepEqual(page.troubles, []);
});

test("a finding is acknowledged, silenced and accepted from its page, and an open page follows by itself", async () => {
  const [page, now] = [await open(browser), await open(browser)];
  await visit(now, "/");
  const gap = json("findings", "--open").findings.find(({ kind }) => kind === "gap");
  await visit(page, `/findings/${gap.id}`);
  await click(page, "Acknowledge", "button");
  await page.getByText("acknowledged by dashboard").waitFor();
  await page.getByLabel("Reason").first().fill(MARKUP);
  await click(page, "Silence", "button");
  await page.getByText("S-1 holds until").waitFor();
  await click(page, "Accept the gap", "button");
  await page.getByText("S-2 holds until").waitFor();
  const [accepted, silence] = json("silences").silences;
  assert.deepEqual([accepted.from, silence.scope, silence.reason], ["ny-sw:Wan1", "link:ny-chi", MARKUP]);
  await now.getByText(MARKUP).waitFor();

  await visit(page, "/changes");
  assert.match(await page.innerText("main"), /route ny -> chi was added\s+links: ny-chi.*acknowledged by dashboard/s);
  await click(page, "End S-1", "button");
  await page.getByText("ended", { exact: true }).waitFor();
  assert.deepEqual([...page.troubles, ...now.troubles], []);
});

test("links are sorted and filtered, and the metrics have the same link", async () => {
  const page = await open(browser);
  const names = () => page.locator("tbody td:first-child").allInnerTexts();
  await visit(page, "/links");
  assert.deepEqual([(await names())[0], (await names()).length], ["ny-chi", json("links").links.length]);
  await page.getByLabel("Site").selectOption("ny");
  await page.getByLabel("Role").selectOption("host");
  await click(page, "Load");
  assert.deepEqual(await names(), ["ny-store1:eth0", "ny-mirror1:eth0"]);
  const metrics = await (await fetch(`${server}/metrics`)).text();
  assert.match(metrics, /^reconcile_link_gap\{link="ny-chi",from="ny-sw:Wan1"\} 1$/m);
  assert.match(metrics, /^reconcile_findings\{kind="full",severity="critical"\} 1$/m);
  assert.doesNotMatch(metrics, /u1001|gpu/);
});

test("markup in a name is text, and the policy would stop it if it were not", async () => {
  const page = await open(browser);
  for (const address of [pages.link, "/sources", `/who/${encodeURIComponent(MARKUP)}`]) {
    await visit(page, address);
    assert.ok((await page.innerText("main")).includes(MARKUP), address);
    assert.deepEqual([await page.locator("img").count(), page.troubles], [0, []]);
  }
  await assert.rejects(
    page.evaluate((markup) => (document.body.innerHTML = markup), MARKUP),
    /TrustedHTML/,
  );
});

test("a bad address or range gets a page that helps", async () => {
  const page = await open(browser);
  for (const [address, words] of [
    ["/lnks", /no such page.*Search above/s],
    ["/links/ny-chj", /did you mean ny-chi/],
    ["/hosts/%E0%A4%A", /no host/],
    ["/findings/F-999", /no finding/],
    ["/who/u1010", /did you mean\s+u100/],
    ["/reports/2026-02-30", /not a date/],
    ["/links/ny-chi?range=teatime", /range in this address cannot be read.*15m/s],
    ["/links/ny-chi?span=9..3", /span in this address/],
    ["/?zone=Mars", /not a zone/],
    ["/links/ny-chi?range=30d", /five-minute sums/],
    ["/links/ny-chi?range=900d", /at most 400 days.*Who used/s],
    ["/links/ny-chi?span=900d", /at most 400 days.*Last 15 minutes/s],
    ["/hosts/chi-gpu1?range=900d", /at most 400 days/],
  ]) {
    await visit(page, address);
    assert.match(await page.innerText("main"), words);
  }
  assert.deepEqual(
    page.troubles.filter((trouble) => !/status of 40[04]/.test(trouble)),
    [],
  );
});

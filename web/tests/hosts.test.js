import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { json, launch, open, settled, visit } from "./browser.js";

const browser = await launch();
after(() => browser.close());

const DATED = /[A-Z][a-z]{2} \d\d \d\d:\d\d:\d\d/;
const table = (page, name) => page.getByRole("group", { name, exact: true });
const row = (page, name, text) => table(page, name).getByRole("row").filter({ hasText: text });
const card = (page, name) => page.locator("section", { has: page.getByRole("heading", { name }) }).innerText();

async function follow(page, within) {
  await within.getByRole("link").first().click();
  await settled(page);
}

test("a host with no data is not unaffected, in the list, the groups or the CSV", async () => {
  const page = await open(browser);
  const began = Math.floor(Date.parse(json("host", "aws-gpu23", "--for", "7d").incidents.at(-1).start) / 1000);
  await visit(page, `/hosts?range=${began - 1200}..${began - 600}`);
  assert.match(await page.innerText("main"), /No data for 6 other hosts/);
  assert.match(await row(page, "Hosts", "aws-gpu41").innerText(), /no data\s+it began after/);
  assert.match(await row(page, "Groups of hosts", "gpu-2026.11").innerText(), /gpu-2026.11\s+0\s+0\s+0\s+4\s+–/);
  const saved = page.waitForEvent("download");
  await page.getByRole("button", { name: "CSV" }).click();
  const sheet = readFileSync(await (await saved).path(), "utf8");
  assert.match(sheet, /^"aws-gpu41",.*,"no data","began_after",0,,,\r$/m);
  assert.match(sheet, /^"chi-gpu1",.*,"unaffected",,1,,,\r$/m);
  assert.deepEqual(page.troubles, []);
});

test("filtered by a cause, a host leads to its incident of that cause, on the image that it had then", async () => {
  const page = await open(browser);
  for (const [cause, image, chain] of [
    ["zombie_cgroups", "gpu-2026.11", /Zombie cgroups.*at risk/s],
    ["linklocal_allowance", "gpu-2026.12", /Linklocal allowance.*root cause/s],
  ]) {
    await visit(page, `/hosts?cause=${cause}`);
    assert.ok((await row(page, "Hosts", "aws-gpu12").innerText()).includes(image), cause);
    assert.ok((await table(page, "Groups of hosts").getByRole("row").nth(1).innerText()).includes(image), cause);
    await follow(page, row(page, "Hosts", "aws-gpu12"));
    assert.match(await card(page, "The chain of causes"), chain);
    assert.ok((await card(page, "The host")).includes(image), cause);
  }
  assert.deepEqual(page.troubles, []);
});

test("two bursts by two programs are two incidents, and times across days have dates", async () => {
  const page = await open(browser);
  await visit(page, "/hosts/aws-etl5?range=25h");
  const chains = await page.locator("ol > li", { hasText: "Bandwidth allowance" }).allInnerTexts();
  assert.deepEqual(
    chains.map((chain) => chain.match(/rclone|s5cmd/g).at(-1)),
    ["rclone", "s5cmd"],
  );
  const ticks = await page.getByRole("img", { name: /by time/ }).textContent();
  for (const text of [...chains, await page.innerText(".lead"), ticks]) assert.match(text, DATED);
  assert.deepEqual(page.troubles, []);
});

test("a quiet host tells of its last incident and of what was not checked, and a week lists its incidents", async () => {
  const page = await open(browser);
  await visit(page, "/hosts/aws-gpu9");
  const [firstLines] = (await page.innerText("main")).split("watched for");
  assert.match(firstLines, /No network fault found.*Its last incident was \d+ h.*device_reset.*Not checked: /s);
  await follow(page, table(page, "Earlier incidents"));
  assert.match(await page.innerText(".lead"), /eth0 was RESET/);

  await visit(page, "/hosts/aws-etl5?range=7d");
  assert.doesNotMatch(await page.innerText("main"), /Cannot show|No network fault/);
  await follow(page, row(page, "Incidents", "s5cmd"));
  const chain = await card(page, "The chain of causes");
  assert.ok(chain.includes("s5cmd") && !chain.includes("rclone"), chain);
  assert.deepEqual(page.troubles, []);
});

test("a full conntrack table is a cause to filter by, with its peer and its victim, and is drawn once", async () => {
  const page = await open(browser);
  await visit(page, "/hosts");
  await page.getByLabel("Cause").selectOption("conntrack_full");
  await settled(page);
  await follow(page, row(page, "Hosts", "aws-etl5"));
  assert.match(await card(page, "The chain of causes"), /Conntrack full.*with 2001:db8:9::7.*crawler lost 9,300/s);
  const drawn = (await card(page, "Cores, drops and resets")).match(/kernel .* rose by [\d,]*\d/g);
  assert.deepEqual(drawn, ["kernel NETFILTER_DROP in nf_conntrack_in rose by 9,300"]);
  assert.deepEqual(page.troubles, []);
});

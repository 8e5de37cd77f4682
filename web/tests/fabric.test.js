// The lab's fabric of real routers. FILLED is a time when ny-leaf1's uplinks were full, and GAP one when ny-leaf2's had a gap.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, open, seriousAxeFindings, settled, visit } from "./browser.js";

const browser = await launch();
after(() => browser.close());

test("a site is drawn in tiers, with its gap on the leaf, which leads to the filer's address", async () => {
  const page = await open(browser);
  await visit(page, `/fabric/ny?range=${process.env.GAP}`);
  const box = (name) => page.locator("svg a:has(rect)").filter({ hasText: name });
  const heights = [];
  for (const name of ["ny-border", "ny-spine1", "ny-spine2", "ny-leaf1", "ny-leaf2"])
    heights.push(Number(await box(name).locator("rect").getAttribute("y")));
  const [border, spine1, spine2, leaf1, leaf2] = heights;
  assert.ok(border < spine1 && spine1 === spine2 && spine2 < leaf1 && leaf1 === leaf2, String(heights));
  assert.equal(await page.locator("svg a > path").count(), 8);
  assert.match(await box("ny-leaf1").locator("title").textContent(), /uplinks balanced, 2 hosts/);
  assert.match(await box("ny-leaf2").locator("title").textContent(), /uplinks GAP \d/);
  assert.deepEqual(await seriousAxeFindings(page), []);
  await box("ny-leaf2").click();
  await settled(page);
  assert.match(await page.innerText("main"), /ny-leaf2:uplinks.*ny-leaf2:Ethernet3 \(198\.18\.18\.13, no agent/s);
  assert.deepEqual(page.troubles, []);
});

test("a full cable shows its load and drops, and its user's page names it", async () => {
  const page = await open(browser);
  await visit(page, `/fabric/ny?range=${process.env.FILLED}`);
  assert.match((await page.locator("svg text.full").allTextContents()).join(), /FULL [\d.]+%, [\d,]+ drops/);
  await page.screenshot({ path: "../target/screenshots/fabric-full.png", fullPage: true });
  await visit(page, `/who/job:884213?range=${process.env.FILLED}`);
  assert.match(await page.innerText("main"), /ny-leaf1:uplinks/);
  assert.deepEqual(page.troubles, []);
});

// A phone: 390 pixels, and a finger.

import assert from "node:assert/strict";
import { after, afterEach, test } from "node:test";
import { launch, open, reconcile, settled, tourPages, visit } from "./browser.js";

const [browser, pages] = [await launch(), tourPages()];
after(() => browser.close());
afterEach(() => Promise.all(browser.contexts().map((context) => context.close())));

const PHONE = { viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true };
const query = (page, key) => new URL(page.url()).searchParams.get(key);

async function swipe(page, from, to) {
  const session = await page.context().newCDPSession(page);
  const touch = (type, ...touchPoints) => session.send("Input.dispatchTouchEvent", { type, touchPoints });
  await touch("touchStart", from);
  for (const share of [0.25, 0.5, 0.75, 1])
    await touch("touchMove", { x: from.x + (to.x - from.x) * share, y: from.y + (to.y - from.y) * share });
  await touch("touchEnd");
  await settled(page);
}

test("a finger drags a span across the chart; a tap chooses none, and up and down scrolls", async () => {
  const page = await open(browser, PHONE);
  await visit(page, "/links/ny-chi?range=1h");
  async function point(share) {
    await page.getByRole("slider").first().scrollIntoViewIfNeeded();
    const { x, y, width } = await page.locator(".u-over").first().boundingBox();
    return { x: x + width * share, y: y + 100 };
  }
  const tapped = await point(0.5);
  await swipe(page, tapped, tapped);
  assert.equal(query(page, "span"), null);

  await swipe(page, await point(0.9), await point(0.65));
  const [[start, end], [first]] = ["span", "range"].map((key) => query(page, key).split(".."));
  assert.ok(Math.abs(end - start - 900) < 40 && Math.abs(start - first - 0.65 * 3600) < 40, page.url());
  assert.match(await page.getByRole("group", { name: "Who used it" }).first().innerText(), /u1001/);

  const [address, from, top] = [page.url(), await point(0.3), await page.evaluate(() => scrollY)];
  await swipe(page, from, { x: from.x + 15, y: from.y - 150 });
  await page.waitForFunction((top) => scrollY > top, top);
  assert.deepEqual([page.url(), page.troubles], [address, []]);
});

test("no column of any table is off to the side, and each figure has its name", async () => {
  assert.throws(() => reconcile("unsilence", "S-9875"));
  const page = await open(browser, PHONE);
  const faults = (boxes) =>
    boxes.flatMap((box) => {
      const cells = [...box.querySelectorAll("tbody tr > :not(:first-child)")].filter((cell) => cell.offsetWidth);
      const isNameless = (cell) => !/^"[^"]/.test(getComputedStyle(cell, "::before").content);
      const isStacked = getComputedStyle(box.querySelector("table")).display === "block";
      return box.scrollWidth > box.clientWidth || (isStacked && cells.some(isNameless)) ? [box.ariaLabel] : [];
    });
  const { now, links, fabric, link, finding, hosts, who, address, report, sources, changes } = pages;
  const all = [now, links, fabric, link, finding, hosts, pages["host-week"], who, address, report, sources, changes];
  for (const address of all) {
    await visit(page, address);
    const tables = page.locator("[role=group]:has(> table)");
    assert.ok(await tables.count(), address);
    assert.deepEqual(await tables.evaluateAll(faults), [], address);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= 390), address);
  }
  assert.deepEqual(page.troubles, []);
});

test("a stacked table can be sorted, and has its columns again on a wider screen; the picker fits", async () => {
  const page = await open(browser, PHONE);
  await visit(page, "/links");
  await page.getByRole("link", { name: "Loss" }).tap();
  assert.equal(query(page, "sort"), "loss");
  await page.locator("header summary").tap();
  const { x, width } = await page.locator("header details .card").boundingBox();
  assert.ok(x >= 0 && x + width <= 390);
  await page.setViewportSize({ width: 1000, height: 390 });
  await page.waitForFunction(() => getComputedStyle(document.querySelector("table")).display === "table");
});

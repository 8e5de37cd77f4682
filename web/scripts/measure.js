// How soon each page of the benchmark's large fleet shows its answer, in a browser with nothing cached.

import { json, launch, open, visit } from "../tests/browser.js";

const RUNS = 5;
const finding = json("findings").findings.find(({ kind }) => kind === "gap");
const PAGES = {
  Now: ["/", "main svg text", "main [aria-busy=false] h2"],
  Links: ["/links", "tbody tr:nth-child(50)"],
  Link: ["/links/ny-chi", "canvas", "tbody tr"],
  "Link, a day": ["/links/ny-chi?range=24h", "canvas", "tbody tr"],
  "A host's link": ["/links/host-7:eth0", "canvas", "tbody tr"],
  Finding: [`/findings/${finding.id}`, ".lead"],
  Hosts: ["/hosts", "tbody tr:nth-child(50)"],
  Host: ["/hosts/host-7", ".lead", "main svg"],
  Job: ["/who/job:800001", "tbody tr:nth-child(10) svg"],
  "Program on all hosts": ["/who/program:filed", "tbody tr:nth-child(50)"],
  "Usage, 30 days": ["/usage?range=30d", "tbody tr"],
  Reports: ["/reports", "main h2"],
  "A day's report": ["/reports/range?range=24h", "tbody tr"],
  Sources: ["/sources", "[aria-label=Agents] tbody tr:nth-child(50)"],
  Changes: ["/changes", "main [aria-busy=false] h2"],
};

const browser = await launch();
const missed = [];
console.log(`  ${"page".padEnd(22)} median and worst of ${RUNS}, in ms from the address to the answer (target 1000)`);
for (const [name, [address, ...selectors]] of Object.entries(PAGES)) {
  const times = [];
  for (let run = 0; run < RUNS; run += 1) {
    const page = await open(browser);
    await page.goto(address, { waitUntil: "commit" });
    const isShown = (all) => all.every((selector) => document.querySelector(selector)) && Math.round(performance.now());
    const shown = page.waitForFunction(isShown, selectors, { timeout: 10000 });
    times.push(
      await shown.then(
        (handle) => handle.jsonValue(),
        () => Infinity,
      ),
    );
    await page.context().close();
  }
  times.sort((a, b) => a - b);
  console.log(`  ${name.padEnd(22)} ${String(times[RUNS >> 1]).padStart(6)} ${String(times.at(-1)).padStart(6)}`);
  if (times[RUNS >> 1] > 1000) missed.push(name);
}

const page = await open(browser);
for (const address of ["/links", "/hosts", "/sources"]) {
  await visit(page, address);
  const frames = await page.evaluate(async () => {
    const lengths = [];
    for (let frame = 0, last = performance.now(); frame < 240; frame += 1) {
      scrollTo(0, (frame % 60) * 30);
      if (frame % 60 === 30) [...document.querySelectorAll("a")].findLast((link) => link.text === "Next")?.click();
      await new Promise(requestAnimationFrame);
      lengths.push(-last + (last = performance.now()));
    }
    return lengths.sort((a, b) => a - b).map(Math.round);
  });
  console.log(
    `  scrolling and paging ${address}: frames of ${frames[120]} ms, p95 ${frames[228]}, worst ${frames.at(-1)}`,
  );
}
await browser.close();
if (missed.length) {
  console.error(`  the target was missed by: ${missed.join(", ")}`);
  process.exitCode = 1;
}

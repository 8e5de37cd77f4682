// Chromium, and the command line, against the server in RECONCILE_SERVER.

import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { readFileSync } from "node:fs";
import { chromium } from "playwright-core";

export const server = process.env.RECONCILE_SERVER;
const AXE = readFileSync(createRequire(import.meta.url).resolve("axe-core/axe.min.js"), "utf8");

export function launch() {
  const executablePath = execFileSync("sh", ["-c", 'command -v "${CHROMIUM:-chromium}"'], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-quic", "--disable-gpu"] });
}

export const reconcile = (...words) =>
  execFileSync(process.env.RECONCILE, words, { encoding: "utf8", env: { ...process.env, TZ: "UTC" }, maxBuffer: 1e9 });
export const json = (...words) => JSON.parse(reconcile(...words, "--json"));

/** A page that collects in `troubles` its console's errors, dialogs, and requests to anywhere else. */
export async function open(browser, options = {}) {
  const permissions = ["clipboard-read", "clipboard-write"];
  const context = await browser.newContext({
    baseURL: server,
    timezoneId: "UTC",
    viewport: { width: 1280, height: 900 },
    permissions,
    ...options,
  });
  const page = Object.assign(await context.newPage(), { troubles: [] });
  page.setDefaultTimeout(60000);
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && page.troubles.push(message.text()));
  page.on("pageerror", (error) => page.troubles.push(error.stack));
  page.on("dialog", (dialog) => page.troubles.push(`a dialog: ${dialog.message()}`));
  page.on(
    "request",
    (request) =>
      request
        .url()
        .replace(/^blob:/, "")
        .startsWith(server) || page.troubles.push(request.url()),
  );
  return page;
}

/** Waits until the page has all its answers. */
export async function settled(page) {
  const frames = () =>
    page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
  const isDone = () =>
    document.querySelector("main h1") &&
    document.querySelector(".age").textContent.trim() &&
    !document.querySelector("[aria-busy=true]");
  do {
    await page.waitForFunction(isDone);
    await frames();
  } while (!(await page.evaluate(isDone)));
}

export async function visit(page, address) {
  await page.goto(address);
  await settled(page);
}

export async function seriousAxeFindings(page) {
  await page.evaluate(AXE);
  const { violations } = await page.evaluate(() => window.axe.run({ preload: false }));
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  return serious.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
}

/** Every page of the tour, by name. */
export function tourPages() {
  const { findings } = json("findings", "--open");
  const [full, zombie] = ["full", "host_cause"].map((kind) => findings.find((finding) => finding.kind === kind));
  const start = Math.floor(Date.parse(full.start) / 1000);
  return {
    now: "/",
    links: "/links",
    fabric: "/fabric/ny",
    link: `/links/ny-chi?range=1h&span=${start}..${start + 780}`,
    "link-day": "/links/ny-chi?range=24h&by=team",
    "link-ports": "/links/ny-chi?by=port",
    address: "/who/prefix:198.18.0.0%2F16",
    finding: `/findings/${full.id}`,
    "finding-hosts": `/findings/${zombie.id}`,
    hosts: "/hosts",
    host: "/hosts/aws-gpu17",
    "host-healthy": "/hosts/chi-gpu1",
    "host-quiet": "/hosts/aws-gpu9",
    "host-day": "/hosts/aws-etl5?range=24h",
    "host-week": "/hosts/aws-gpu12?range=7d",
    who: "/who/job:883970",
    usage: "/usage?range=24h&by=team",
    reports: "/reports",
    report: "/reports/range?range=24h",
    sources: "/sources",
    changes: "/changes",
  };
}

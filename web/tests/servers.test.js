// Three servers on one database, which may be a cluster.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { json, launch, open, seriousAxeFindings, visit } from "./browser.js";

const browser = await launch();
after(() => browser.close());

test("Sources lists the servers and the database's workers as status does", async () => {
  const page = await open(browser);
  await visit(page, "/sources");
  const { servers, workers, switches } = json("status");
  const rows = (title) => page.locator("section", { has: page.locator("h2", { hasText: title }) }).locator("tbody tr");
  const shown = await rows(/^Servers: 3/).allInnerTexts();
  assert.equal(shown.length, 3);
  for (const [at, one] of servers.entries())
    assert.match(
      shown[at],
      new RegExp(`^${one.name}\\s+\\d+\\s+${one.switches}\\s+${one.shards}\\s.*${one.jobs.join(", ")}`, "s"),
    );
  const ofWorkers = await rows("Database workers").allInnerTexts();
  assert.deepEqual(
    ofWorkers.map((row) => row.match(/^(\S+)\s.*\bup\s+50/s)?.[1]),
    workers.map((one) => one.name),
  );
  assert.match(await rows("Switches:").first().innerText(), new RegExp(`read by ${switches[0].server}`));
  assert.deepEqual(await seriousAxeFindings(page), []);
  assert.deepEqual(page.troubles, []);
});

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { json, launch, open, seriousAxeFindings, server, settled } from "./browser.js";

const browser = await launch();
after(() => browser.close());

test("a person signs in, is named in the audit log, cannot be used by another site, and signs out", async () => {
  const page = await open(browser);
  await page.goto("/changes");
  const signIn = async (token) => {
    await page.getByLabel("Token").fill(token);
    await page.getByRole("button", { name: "Sign in" }).click();
  };
  await signIn("rcl_wrong");
  await page.getByText("that token is not known").waitFor();
  assert.deepEqual(await seriousAxeFindings(page), []);
  await signIn(process.env.RECONCILE_TOKEN);
  await page.getByLabel("Scope").fill("all");
  await page.getByRole("button", { name: "Silence", exact: true }).click();
  await page.getByText(/S-1 holds until/).waitFor();
  await page.reload();
  await settled(page);
  assert.match(await page.getByLabel("The audit log").innerText(), /noc\s+silences\s+done/);
  assert.equal(await page.evaluate(() => document.cookie), "");

  // Another port of the same address counts as the same site, so the browser would send it the cookie.
  const other = createServer((_, response) => response.end("<title>other</title>")).listen(0, "127.0.0.1");
  await new Promise((done) => other.once("listening", done));
  const stranger = await page.context().newPage();
  await stranger.goto(`http://127.0.0.1:${other.address().port}/`);
  const address = `${server}/api/v1/silence/end`;
  const [reply] = await Promise.all([
    stranger.waitForResponse(address),
    stranger.evaluate((action) => {
      const form = Object.assign(document.createElement("form"), { action, method: "POST" });
      document.body.appendChild(form).submit();
    }, address),
  ]);
  other.close();
  assert.equal(reply.status(), 403);
  assert.equal(json("audit").entries.length, 1);

  const cookies = await page.context().cookies();
  assert.ok(!JSON.stringify(cookies).includes(process.env.RECONCILE_TOKEN));
  await page.getByRole("button", { name: "Sign out noc" }).click();
  await page.getByLabel("Token").waitFor();
  await page.getByText("You signed out.").waitFor();

  // A page that is open when its login ends says why, and no longer offers to sign out.
  await signIn(process.env.RECONCILE_TOKEN);
  await page.getByRole("button", { name: "Sign out noc" }).waitFor();
  await page.context().addCookies(cookies.map((cookie) => ({ ...cookie, value: "rcs_0" })));
  await page.bringToFront();
  await page.getByLabel("Token").waitFor();
  await page.getByText("The server has no record of your login").waitFor();
  assert.equal(await page.getByRole("button", { name: "Sign out noc" }).count(), 0);
});

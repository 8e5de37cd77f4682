// Every page of the tour, light, dark and narrow, into target/screenshots; and the README's picture.

import { launch, open, settled, tourPages, visit } from "../tests/browser.js";

const LOOKS = { light: {}, dark: { colorScheme: "dark" }, narrow: { viewport: { width: 390, height: 844 } } };
const [browser, pages, only] = [await launch(), tourPages(), new RegExp(process.argv[2] ?? "")];

for (const [look, options] of Object.entries(LOOKS)) {
  const page = await open(browser, options);
  for (const [name, address] of Object.entries(pages).filter(([name]) => only.test(`${name}-${look}`))) {
    await visit(page, address);
    await page.screenshot({ path: `../target/screenshots/${name}-${look}.png`, fullPage: true });
  }
  page.troubles.forEach((trouble) => console.error(trouble));
}

const page = await open(browser, { viewport: { width: 1180, height: 1210 } });
await visit(page, pages.link);
await page.getByLabel("Lay over the gap").first().check();
await settled(page);
await page.evaluate(() => scrollTo(0, 0));
await page.mouse.move(0, 0);
await page.screenshot({ path: "../docs/link.png" });
await browser.close();

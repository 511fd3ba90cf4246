// Plays one scene: main.mjs BROWSER SCENE LINK MODEL_URL.
import assert from "node:assert/strict";
import everyday from "./everyday.mjs";
import operating from "./operating.mjs";
import { browser, complaints, link, page, scene } from "./page.mjs";
import trust from "./trust.mjs";

try {
  await page.goto(link);
  await { ...everyday, ...operating, ...trust }[scene]();
  assert.deepEqual(complaints, []);
} catch (error) {
  console.log(complaints, await page.locator("body").ariaSnapshot());
  throw error;
} finally {
  await browser.close();
}
// A scene may leave calls that wait for approval.
process.exit();

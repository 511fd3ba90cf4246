// Opens the browser, and has the steps that scenes share.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import axe from "axe-core";
import { chromium, firefox } from "playwright-core";

export const [program, scene, link, model] = process.argv.slice(2);
const executablePath = process.env.PATH.split(":").map((folder) => `${folder}/${program}`).find(existsSync);
// This channel drives an ordinary Firefox, by WebDriver BiDi.
export const browser = await (program === "chromium" ? chromium.launch({ executablePath }) : firefox.launch({ executablePath, channel: "moz-firefox" }));
const device = scene === "phone" ? { viewport: { width: 667, height: 375 }, hasTouch: true, isMobile: true } : { viewport: { width: 1280, height: 860 } };
export const page = await (await browser.newContext({ ...device, deviceScaleFactor: process.env.SCREENSHOTS ? 1.5 : 1 })).newPage();
page.setDefaultTimeout(60_000);

export const complaints = [];
page.on("pageerror", (error) => complaints.push(error.message));
// On a busy machine any command may take long enough for its Undo to ask.
page.on("dialog", (dialog) =>
  dialog.message().startsWith("This undoes every change") ? dialog.accept() : complaints.push(`a script ran: ${dialog.message()}`));
page.on("console", (line) => line.text().includes("Content Security Policy") && complaints.push(line.text()));

export const button = (name) => page.getByRole("button", { name }).first();
export const armed = (name) => page.getByRole("button", { name, disabled: false }).first().waitFor();
export const see = (text, within = "body") => page.locator(within).getByText(text).filter({ visible: true }).first().waitFor();
export const asked = (tool) => page.getByRole("region", { name: `Permission for ${tool}` }).waitFor();
export const file = (name) => readFileSync(name, "utf8");
export const field = (name) => page.locator(`[data-name=${name}]`);
export const focused = () => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
export const open = (view) => page.getByRole("link", { name: view }).click();

/** As another client of the server. */
export const call = (tool, params, signal) => fetch(new URL("tools", link), { method: "POST", body: JSON.stringify({ tool, params }), signal });

/** Moves the mouse to the button, as a user who has seen it would. */
export async function press(name) {
  await armed(name);
  await page.mouse.move(0, 0);
  await button(name).click();
}

export async function say(text) {
  await page.locator("#send").waitFor();
  await page.getByLabel("Message", { exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

/** axe-core finds no fault, and nothing sticks out sideways. */
export async function inspect(name) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => window.axe.run({ preload: false, resultTypes: ["violations"] }));
  assert.deepEqual(violations.flatMap(({ id, nodes }) => nodes.map((node) => `${name}: ${id}: ${node.target} ${node.failureSummary}`)), []);
  assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), name);
  if (!process.env.SCREENSHOTS) return;
  await page.waitForTimeout(600);
  await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
}

export async function inspectPanel(opener, text) {
  await press(opener);
  await see(text, "dialog");
  await inspect(`panel-${text.split(" ")[0]}`);
  await page.keyboard.press("Escape");
}

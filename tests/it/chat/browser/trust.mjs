// A click does what was seen, and nothing that the user gave is lost.
import assert from "node:assert/strict";
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { armed, asked, button, call, file, focused, inspect, page, press, say, see } from "./page.mjs";

const box = () => page.getByLabel("Message", { exact: true });
/** Two clicks in one place, with no wait for what the first brings up. */
async function doubleClick(name) {
  await armed(name);
  await page.mouse.move(0, 0);
  await button(name).hover();
  for (const clickCount of [1, 2]) {
    await page.mouse.down({ clickCount });
    await page.mouse.up({ clickCount });
    await page.waitForTimeout(250);
  }
}

export default {
  async clicks() {
    // A later question waits its turn, and one that takes another's place is not approved by a resting pointer.
    const leaving = new AbortController();
    call("exec", { command: "ls" }, leaving.signal).catch(() => {});
    await armed("Allow once");
    const removal = call("exec", { command: "rm precious" });
    await see("Question 1 of 2");
    await see("ls", ".prompt");
    await button("Allow once").hover();
    leaving.abort();
    await see("rm precious", ".prompt");
    await armed("Allow once");
    await page.mouse.down();
    await page.mouse.up();
    await see("came under the pointer", "#toast");
    await press("Deny");
    await removal;

    // A write is approved for the file as it was shown.
    await box().fill("Work");
    await doubleClick("Send");
    await asked("write");
    await page.getByLabel("A note for the model").fill("mind the style");
    await page.keyboard.press("Escape");
    const { post, body } = await button("Allow once").evaluate((it) => ({ ...it.dataset }));
    appendFileSync("notes", "the user's line\n");
    const stale = await page.evaluate(async ([route, body]) => (await fetch(`api/${route}`, { method: "POST", body })).status, [post, body]);
    assert.equal(stale, 409);
    await see("-the user's line", ".prompt");
    await see("the file has changed", ".prompt");
    await page.reload();
    await doubleClick("Allow once");
    await asked("exec");
    assert.equal(file("notes"), "new\n");
    await press("Allow once");
    await see("Done.");
    for (const kind of ["deleted", "modified"]) await see(kind, ".card:has-text('rm a') figcaption");

    // An undo happens once, and every tab learns of it.
    const undo = page.locator(".card", { hasText: "rm a" }).getByRole("button", { name: /^(Un|Re)do$/ });
    const seen = await undo.getAttribute("data-body");
    await page.locator(".card", { hasText: "notes" }).getByRole("button", { name: "Undo" }).evaluate((it) => it.remove());
    await doubleClick("Undo");
    await see("Undid the changes to 2 files", "#toast");
    await armed("Redo");
    assert.equal(await focused(), "Redo");
    assert.equal(await page.evaluate(async (body) => (await fetch("api/undo", { method: "POST", body })).status, seen), 409);
    assert(existsSync("a"));

    await press("2 tools");
    const id = page.url().split("/").pop();
    const writes = page.getByRole("checkbox", { name: /^write/, checked: true });
    await writes.click();
    await page.locator("#choose-tools", { hasText: "1 tool" }).waitFor();
    await page.evaluate((id) => fetch(`api/conversations/${id}`, { method: "POST", body: '{"tools": {"write": true}}' }), id);
    await writes.waitFor();
    await page.keyboard.press("Escape");

    await box().fill("Wait");
    await doubleClick("Send");
    await armed("Stop");
    await page.context().setOffline(true);
    await press("Stop");
    await see("toolgate does not answer", "#toast");
  },

  async longWork() {
    await say("/new endpoint returns 500, please fix it");
    await press("Go on");
    for (const text of ["One, two", "three.", "2000 tokens used · 75% of the context left"]) await see(text);

    await press("Retry");
    await see(/Attempt 2 of 16, in 29\d s/);
    await inspect("countdown");
    await press("Stop");
    await button("Retry").waitFor();
    await see("three.");

    await say("/compact");
    await page.getByText("The earlier turns were summarised").click();
    for (const text of ["We counted.", "One, two"]) await see(text);

    await page.locator("#image-files").setInputFiles("dot.png");
    await box().evaluate((it, bytes) => {
      const clipboardData = new DataTransfer();
      clipboardData.items.add(new File([new Uint8Array(bytes)], "pasted.png", { type: "image/png" }));
      it.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
    }, [...readFileSync("dot.png")]);
    await button("Remove pasted.png").waitFor();
    await inspect("attached");
    await say("/model is the folder");
    await see("Red.");
    await page.waitForFunction(() => [...document.querySelectorAll(".user img")].filter((image) => image.naturalWidth).length === 2);
    assert.equal(await page.locator("#attachments li").count(), 0);
  },

  async realModel() {
    page.setDefaultTimeout(300_000);
    await say("read notes.txt and tell me the code word");
    await press("Allow once");
    await see("PELICAN", ".prose");
    await see(/% of the context left/);
  },
};

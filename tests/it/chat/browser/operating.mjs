// What an operator does besides chat: Activity, the Console, and approvals on a phone.
import assert from "node:assert/strict";
import { armed, button, call, field, file, inspect, open, page, press, see } from "./page.mjs";

const rows = (count) => page.waitForFunction((count) => document.querySelectorAll(".call").length === count, count);

/** What to fill each tool's form with. */
const FORMS = {
  read_file: { path: "file" },
  read: { path: "file", limit: "1" },
  file_glob_search: { path: "." },
  grep_search: { path: ".", pattern: "one" },
  edit_file: { path: "file", edits: '[{"old_text": "one", "new_text": "1"}]' },
  patch: { path: "file", oldText: "two", newText: "2" },
  write_file: { path: "other", content: "12" },
  write: { path: "other", content: "null" },
  exec_shell_command: { command: "true" },
  exec: { command: "true" },
  process: { action: "start", command: "sleep 600", timeout: "0" },
};

async function run(tool, values) {
  await page.locator("#trial-tool").selectOption(tool);
  await page.locator(`#trial-tool option[value=${tool}][selected]`).waitFor({ state: "attached" });
  for (const [name, value] of Object.entries(values)) await (name === "action" ? field(name).selectOption({ label: value }) : field(name).fill(value));
  await press(/^Run$/);
}

export default {
  async activity() {
    await call("exec", { command: 'echo "Quoted" text' });
    await call("patch", { path: "denied", oldText: "a", newText: "b" });
    await open("Activity");
    await rows(3);
    for (const text of ["cli as helper", "src/needle.rs"]) await see(text, ".call");

    const last = page.locator(".call").last();
    await last.locator("summary").click();
    const place = await last.boundingBox();
    await call("read", { path: "src/needle.rs" });
    await button("Show 1 new call").waitFor();
    assert.equal((await last.boundingBox()).y, place.y);
    await inspect("activity-open");
    await press("Show only this session");
    await rows(1);

    for (const [label, value, count] of [["Session", "", 4], ["File", "needle", 2], ["Text", '"quoted" T', 1], ["Agent", "helper", 1], ["Until", "1h", 0], ["Since", "1h", 4]]) {
      await page.getByRole("searchbox", { name: label }).fill(value);
      await page.keyboard.press("Enter");
      await rows(count);
      await page.reload();
      await see(count ? `${count} call` : "No call matches", "#activity");
      assert.equal(await page.getByRole("searchbox", { name: label }).inputValue(), value);
      await page.getByRole("searchbox", { name: label }).fill("");
    }
    await page.getByLabel("Decision").selectOption("deny");
    await rows(1);
    await see("patch", ".call");
    await page.getByLabel("Since").fill("whenever");
    await page.keyboard.press("Enter");
    await see(/^Since: /, "#activity");
  },

  async console() {
    await open("Console");
    await page.locator("#trial-tool").waitFor();
    for (const tool of await page.locator("#trial-tool option").allTextContents()) {
      await run(tool.trim(), FORMS[tool.trim()] ?? {});
      await page.locator("#console-result .heading .badge.good").waitFor();
    }
    assert.deepEqual([file("file"), file("other").length > 0], ["1 2 three\n", true]);
    await run("process", { action: "kill", id: "1", command: "", timeout: "" });
    await see("process 1", "#console-result");

    await page.locator("#trial-tool").selectOption("exec");
    await page.locator("#trial-tool option[value=exec][selected]").waitFor({ state: "attached" });
    assert.equal(await field("command").inputValue(), "true");
    await field("command").fill("echo >> count; sleep 600");
    await button(/^Run$/).dblclick();
    while (!(await (await call("read", { path: "count" })).text()).includes("plain_text")) await page.waitForTimeout(50);
    await press("Stop");
    await see("Stopped.", "#console-result");
    assert.equal(file("count"), "\n");

    await run("write", { path: "file", content: "" });
    assert(await field("content").evaluate((it) => it.validity.valueMissing));
    await page.getByLabel("even if it is empty").check();
    await press(/^Run$/);
    await see("1 file changed", "#console-result");
  },

  async phone() {
    const content = Array.from({ length: 30 }, (_, line) => `line ${line}\n`).join("");
    const calls = Array.from({ length: 12 }, (_, index) => call("write", { path: `file${index}`, content }).catch(() => {}));
    await see("Question 1 of 12");
    const isInView = async (locator) => (await locator.boundingBox()).y + 16 < page.viewportSize().height;
    assert(await isInView(page.getByText("+line 5").first()));
    assert(!(await isInView(button("Allow once"))));
    await inspect("phone-low");
    for (const size of await page.getByRole("button").evaluateAll((all) => all.map((it) => it.getBoundingClientRect().toJSON()))) {
      assert(size.width >= 44 && size.height >= 44, JSON.stringify(size));
    }
    await button("Show the next").tap();
    await see("Question 2 of 12");
    await armed("Allow once");
    await button("Allow once").tap();
    await Promise.race(calls);
    await see("of 11");
    assert(await isInView(page.getByText("+line 5").first()) && !(await isInView(button("Allow once"))));
    await page.setViewportSize({ width: 375, height: 667 });
    await inspect("phone-tall");
    await button("Menu").tap();
    await page.getByRole("link", { name: "Activity" }).tap();
    await rows(12);
    await inspect("phone-activity");
  },
};

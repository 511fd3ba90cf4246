// The main jobs: chat, approvals, undo, review and grants.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { armed, asked, button, field, file, focused, inspect, inspectPanel, link, model, page, press, say, see } from "./page.mjs";

export default {
  async approve() {
    await see("What shall we work on?");
    await inspect("empty");
    await say("The discount test fails. Can you fix it?");
    await asked("exec");
    await see("sh test.sh", ".prompt");
    await see("none", ".prompt");
    await inspect("ask-command");
    await press("Always allow exec");

    // By keyboard alone.
    await asked("read");
    await armed("Allow once");
    await page.keyboard.press("Shift+Tab");
    assert.equal(await focused(), "Allow once");
    await page.keyboard.press("Enter");

    await asked("write");
    await page.getByLabel("A note for the model").fill("fix the code, and leave the test");
    await page.keyboard.press("Enter");

    await asked("patch");
    await see("+  echo $(( $1 * (100 - $2) / 100 ))", ".prompt");
    await see("allows 2 tools", "#indicators");
    assert.doesNotMatch(file("price.sh"), /100 - /);
    await inspect("ask-diff");
    await page.setViewportSize({ width: 390, height: 800 });
    await inspect("phone");
    await page.setViewportSize({ width: 1280, height: 860 });
    await press("Allow once");
    await see("the test passes");
    await see("1 test passed");
    assert.match(file("test.sh"), /FAIL/);
    await press("Switch between light and dark");
    await inspect("done-dark");
    await inspectPanel("Permissions", "exec for the default agent");
    await press("Switch between light and dark");

    await page.locator(".card", { hasText: "patch" }).scrollIntoViewIfNeeded();
    await press("Undo");
    await see("undone", ".card");
    assert.doesNotMatch(file("price.sh"), /100 - /);
    await press("Redo");
    await button("Undo").waitFor();
    assert.match(file("price.sh"), /100 - /);

    await inspectPanel("Runtime", "Landlock");
    await inspectPanel("13 tools", "grep_search");
    await inspectPanel("Model:", "second");
    await page.getByRole("link", { name: "Activity" }).click();
    await page.locator(".call", { hasText: "patch" }).locator("summary").click();
    await see("1 file changed", "#activity");
    await inspect("activity");
  },

  async review() {
    await say("Work");
    await press("Allow once");
    await see("Done.");
    await page.getByRole("link", { name: "Review" }).click();
    await see("a build script", ".flags");
    await see("+two", "#review");
    await see("<b>bold", "#review");
    await inspect("review");
    await page.setViewportSize({ width: 390, height: 800 });
    await inspect("review-phone");
    await page.setViewportSize({ width: 1280, height: 860 });
    assert.equal(file("tracked.txt"), "one\n");

    const gone = (path) => page.locator(`[data-file="${path}"]`).waitFor({ state: "detached" });
    await button("Discard scratch").dblclick();
    await gone("scratch");
    await press("Apply tracked.txt");
    await gone("tracked.txt");
    assert.equal(file("tracked.txt"), "two\n");
    assert(!existsSync("Makefile"));
    await press("Apply 2 files");
    await gone("Makefile");
    await see("applied only by its own button", '[data-file=".mcp.json"]');

    await page.getByRole("button", { name: "old", exact: true }).click();
    await see("forgotten", "#review");
    page.removeAllListeners("dialog").on("dialog", (dialog) => dialog.accept());
    await press("Discard the draft");
    await gone("forgotten");
  },

  async grant() {
    await say("Work");
    await press("Always in this project");
    await asked("connect");
    await press("Deny");
    await see("Blocked.");
    await press("Runtime");
    await page.getByLabel("Allow a host").fill("@nothing");
    await press("Grant");
    await see("unknown preset", "dialog");
    await page.getByLabel("Allow a host").fill(" api.localhost ");
    await page.getByLabel("Save for this project").check();
    await inspect("panel-grant");
    await press("Grant");
    await see("api.localhost", "dialog");
    assert.equal(await page.getByLabel("Allow a host").inputValue(), "");
    await page.keyboard.press("Escape");
    await say("Again");
    await see("Reached.");

    await say("Another");
    await press(/^Always allow other.localhost:\d+$/);
    await see("Both.");
    await press("Runtime");
    await see(/^api.localhost, other.localhost:\d+$/, "dialog");
  },

  async reload() {
    await say("Speak");
    await see("Before the reload,");
    await page.reload();
    await see("Before the reload,");
    await button("Stop").waitFor();
    await fetch(`${model}/release`);
    await see("Before the reload, and after.");
    await press("Retry");
    await see("Once more.");
    await button("Retry").waitFor();
    assert.equal(await page.locator(".answer").count(), 1);
    assert.equal(await focused(), "Message");

    await say("Run");
    await asked("exec");
    await page.reload();
    await press("Allow all inside the sandbox");
    await see("live", ".output");
    await see("allows all inside", "#indicators");
    await page.getByText("Speak", { exact: true }).last().click();
    await page.keyboard.press("Escape");
    await see("Stopped.");
    await see("stopped part-way", ".card");

    await press("New chat");
    await see("asks every time", "#indicators");
    await page.getByRole("link", { name: "Speak" }).click();
    await see("Once more.");
    await press("Rename or delete");
    await press("Delete this conversation");
    await see("None yet");
  },

  async folders() {
    const picker = page.getByRole("button", { name: "Working directory" });
    const toggle = async (name) => {
      await page.locator("#choose-tools").click();
      await page.getByRole("checkbox", { name }).click();
      await page.keyboard.press("Escape");
    };
    await picker.waitFor();
    await page.getByRole("combobox", { name: "Agent" }).selectOption("clock");
    await picker.waitFor({ state: "detached" });
    await say("/cwd");
    await page.waitForTimeout(200);
    await see("The commands are /tools");
    await page.getByRole("combobox", { name: "Agent" }).selectOption("");
    await picker.waitFor();

    await toggle(/^read/);
    await button("2 tools").waitFor();
    assert(await picker.isVisible());
    await toggle(/^get_info/);
    await picker.waitFor({ state: "detached" });
    await toggle(/^get_info/);
    await picker.click();
    await button("docs").dblclick();
    await button("inner").waitFor();
    await inspect("panel-folder");
    await press("Use this folder");
    await see("project/docs", "#indicators");
    await say("/cwd nowhere");
    await see("nowhere", "#toast");
    await picker.click();
    await page.getByLabel("Path").fill("inner");
    await press("Use this folder");
    await see("docs/inner", "#indicators");
    await say("Where?");
    await press("Allow once");
    await see("Over.");

    await press("New chat");
    await see(/project$/, "#indicators");
    await page.getByRole("link", { name: "Where?" }).click();
    await see("docs/inner", "#indicators");
  },

  async hostile() {
    const tag = "<img src=x onerror=alert(1)>";
    const policy = (await page.request.get(page.url())).headers()["content-security-policy"];
    assert.match(policy, /^default-src 'none'; script-src 'self'; .*frame-ancestors 'none'/);
    assert.doesNotMatch(policy, /unsafe|\*|data:|http/);
    await say(tag);
    await see("# \\u202e", ".prompt");
    await press("Allow once");
    await see("The end.");
    for (const place of [".user", ".prose", ".output", ".diff figcaption", "#conversations"]) await see(tag, place);
    await see("<script>alert(1)</script>", ".prose");
    await press("Working directory");
    await see(tag, "dialog");
    await page.keyboard.press("Escape");
    await page.getByRole("link", { name: "Activity" }).click();
    await page.locator(".call summary").click();
    await see(tag, ".call .diff");
    assert.equal(await page.locator("body :is(script, img:not(.brand img), [href^=javascript])").count(), 0);
  },

  async launch() {
    await asked("git");
    await see("another toolgate in this project", ".prompt");
    await press("Allow once");
    await page.locator(".prompt").waitFor({ state: "detached" });

    await page.getByRole("link", { name: "Activity" }).click();
    await page.locator(".call", { hasText: "make one" }).locator("summary").first().click();
    await press("Undo");
    await see("undone", ".call summary");
  },

  async modelless() {
    await see("Connect a model");
    await see("host: no isolation", ".indicator.danger");
    await inspect("no-model");
    await say("Hello?");
    await see("no model is chosen", "#toast");
    assert.equal(await page.getByLabel("Message", { exact: true }).inputValue(), "Hello?");

    await page.getByRole("link", { name: "Console" }).click();
    await page.locator("#trial-tool").selectOption("exec_shell_command");
    await field("command").fill("echo $((6 * 7)) | tee answer");
    await field("timeout").fill("30");
    await press(/^Run$/);
    await see("1 file changed", "#console-result");
    await inspect("console");

    const body = JSON.stringify({ tool: "write_file", params: { path: "from-client", content: "hello\n" } });
    const call = fetch(new URL("tools", link), { method: "POST", body });
    await see("from http", ".prompt");
    assert.equal(await button("Allow all inside").count(), 0);
    await press("Allow once");
    await call;

    await page.getByRole("link", { name: "Activity" }).click();
    await page.locator(".call", { hasText: "exec_shell_command" }).locator("summary").click();
    assert(existsSync("answer"));
    await press("Undo");
    await see("undone", ".call summary");
    assert(!existsSync("answer"));

    await page.context().clearCookies();
    await page.reload();
    await page.getByLabel("Operator token").fill("wrong");
    await page.keyboard.press("Enter");
    await see("not this toolgate's token");
    await inspect("sign-in");
  },
};

// Plays one scene in Chromium: browser.mjs SCENE LINK MODEL_URL.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { chromium } from "playwright-core";

const [scene, link, model] = process.argv.slice(2);
const executablePath = process.env.PATH.split(":").map((folder) => `${folder}/chromium`).find(existsSync);
const browser = await chromium.launch({ executablePath });
const page = await browser.newPage({ viewport: { width: 1280, height: 860 }, deviceScaleFactor: 1.5 });
page.setDefaultTimeout(60_000);
const complaints = [];
page.on("pageerror", (error) => complaints.push(error.message));
page.on("dialog", (dialog) => complaints.push(`a script ran: ${dialog.message()}`));
page.on("console", (line) => line.text().includes("Content Security Policy") && complaints.push(line.text()));

const button = (name) => page.getByRole("button", { name }).first();
const see = (text, within = "body") => page.locator(within).getByText(text).filter({ visible: true }).first().waitFor();
const asked = (tool) => page.getByRole("region", { name: `Permission for ${tool}` }).waitFor();
const file = (name) => readFileSync(name, "utf8");

async function say(text) {
  await page.locator("#send").waitFor();
  await page.getByLabel("Message", { exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

/** Every control has a name, and nothing sticks out sideways. */
async function inspect(name) {
  const tree = await page.locator("body").ariaSnapshot();
  assert.doesNotMatch(tree, /- (button|textbox|combobox|checkbox|link)( \[.*\])?(:|$)/m);
  assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), name);
  if (!process.env.SCREENSHOTS) return;
  await page.waitForTimeout(400);
  await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
}

async function inspectPanel(opener, text) {
  await button(opener).click();
  await see(text, "dialog");
  await inspect(`panel-${text.split(" ")[0]}`);
  await page.keyboard.press("Escape");
}

const scenes = {
  async approve() {
    await see("What shall we work on?");
    await inspect("empty");
    await say("The discount test fails. Can you fix it?");
    await asked("exec");
    await see("sh test.sh", ".prompt");
    await see("none", ".prompt");
    await inspect("ask-command");
    await button("Always allow this tool").click();

    // By keyboard alone.
    await asked("read");
    while ((await page.evaluate(() => document.activeElement.textContent)) !== "Allow once") await page.keyboard.press("Shift+Tab");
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
    await button("Allow once").click();
    await see("the test passes");
    await see("1 test passed");
    assert.match(file("test.sh"), /FAIL/);
    await page.emulateMedia({ colorScheme: "dark" });
    await inspect("done-dark");
    await inspectPanel("Permissions", "Always allowed: exec");
    await page.emulateMedia({ colorScheme: "light" });

    await page.locator(".card", { hasText: "patch" }).scrollIntoViewIfNeeded();
    await button("Undo").click();
    await see("undone", ".card");
    assert.doesNotMatch(file("price.sh"), /100 - /);
    await button("Redo").click();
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
    await button("Allow once").click();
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
    await button("Apply tracked.txt").click();
    await gone("tracked.txt");
    assert.equal(file("tracked.txt"), "two\n");
    assert(!existsSync("Makefile"));
    await button("Apply 2 files").click();
    await gone("Makefile");
    await see("applied only by its own button", '[data-file=".mcp.json"]');

    await page.getByRole("button", { name: "old", exact: true }).click();
    await see("forgotten", "#review");
    page.removeAllListeners("dialog").on("dialog", (dialog) => dialog.accept());
    await button("Discard the draft").click();
    await gone("forgotten");
  },

  async grant() {
    await say("Work");
    await button("Always allow in this project").click();
    await asked("connect");
    await button("Deny").click();
    await see("Blocked.");
    await button("Runtime").click();
    await page.getByLabel("Allow a host").fill("@nothing");
    await button("Grant").click();
    await see("unknown preset", "dialog");
    await page.getByLabel("Allow a host").fill(" api.localhost ");
    await page.getByLabel("Save for this project").check();
    await inspect("panel-grant");
    await button("Grant").click();
    await see("api.localhost", "dialog");
    assert.equal(await page.getByLabel("Allow a host").inputValue(), "");
    await page.keyboard.press("Escape");
    await say("Again");
    await see("Reached.");
  },

  async reload() {
    await say("Speak");
    await see("Before the reload,");
    await page.reload();
    await see("Before the reload,");
    await button("Stop").waitFor();
    await fetch(`${model}/release`);
    await see("Before the reload, and after.");
    await button("Retry").click();
    await see("Once more.");
    assert.equal(await page.locator(".answer").count(), 1);

    await say("Run");
    await asked("exec");
    await page.reload();
    await button("Allow all inside the sandbox").click();
    await see("live", ".output");
    await see("allows all inside", "#indicators");
    await button("Stop").click();
    await see("Stopped.");

    await button("New chat").click();
    await see("asks every time", "#indicators");
    await page.getByRole("link", { name: "Speak" }).click();
    await see("Once more.");
    await button("Rename or delete").click();
    await button("Delete this conversation").click();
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
    await page.getByLabel("Agent", { exact: true }).selectOption("clock");
    await picker.waitFor({ state: "detached" });
    await say("/cwd");
    await page.waitForTimeout(200);
    await see("The commands are /tools");
    await page.getByLabel("Agent", { exact: true }).selectOption("");
    await picker.waitFor();

    await toggle(/^read/);
    await button("2 tools").waitFor();
    assert(await picker.isVisible());
    await toggle(/^get_info/);
    await picker.waitFor({ state: "detached" });
    await toggle(/^get_info/);
    await picker.click();
    await button("docs").click();
    await button("inner").waitFor();
    await inspect("panel-folder");
    await button("Use this folder").click();
    await see("project/docs", "#indicators");
    await say("/cwd nowhere");
    await see("nowhere", "#toast");
    await say("/cwd inner");
    await see("docs/inner", "#indicators");
    await say("Where?");
    await button("Allow once").click();
    await see("Over.");

    await button("New chat").click();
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
    await button("Allow once").click();
    await see("The end.");
    for (const place of [".user", ".prose", ".output", ".diff figcaption", "#conversations"]) await see(tag, place);
    await see("<script>alert(1)</script>", ".prose");
    await button("Working directory").click();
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
    await button("Allow once").click();
    await page.locator(".prompt").waitFor({ state: "detached" });

    await page.getByRole("link", { name: "Activity" }).click();
    await page.locator(".call", { hasText: "make one" }).locator("summary").first().click();
    await button("Undo").click();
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
    await page.locator("[name=command]").fill("echo $((6 * 7)) | tee answer");
    await page.locator("[name=timeout]").fill("30");
    await button(/^Run$/).click();
    await see("1 file changed", "#console-result");
    await inspect("console");

    const body = JSON.stringify({ tool: "write_file", params: { path: "from-client", content: "hello\n" } });
    const call = fetch(new URL("tools", link), { method: "POST", body });
    await see("from http", ".prompt");
    assert.equal(await button("Allow all inside").count(), 0);
    await button("Allow once").click();
    await call;

    await page.getByRole("link", { name: "Activity" }).click();
    await page.locator(".call", { hasText: "exec_shell_command" }).locator("summary").click();
    assert(existsSync("answer"));
    await button("Undo").click();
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

try {
  await page.goto(link);
  await scenes[scene]();
  assert.deepEqual(complaints, []);
} catch (error) {
  console.log(complaints, await page.locator("body").ariaSnapshot());
  throw error;
} finally {
  await browser.close();
}

// Hosts one plugin that was written for Beige: `node beige.mjs FOLDER`.
//
// It answers MCP's `tools/call` on stdio. A call's arguments are `{args, config, session}`, and its structured result is
// `{output, exitCode}`. The plugin is loaded at the first call, since that call brings the config.

import { mkdirSync, readFileSync } from "node:fs";
import module from "node:module";
import { homedir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

/** @typedef {Record<string, unknown>} Fields */
/** @typedef {{output?: unknown, exitCode?: unknown}} Answer */
/** @typedef {(args: string[], config: Fields, session: Fields) => Promise<Answer> | Answer} Handler */
/** @typedef {{register(registrar: object): void, start?(): unknown, stop?(): unknown}} Instance */
/** @typedef {{args: string[], config: Fields, session: Fields}} Call */

const MAX_OUTPUT = 4 << 20;

const folder = process.argv[2];
const dataDir = process.env.TOOLGATE_PLUGIN_DATA ?? join(homedir(), "data");
/** @type {Map<string, Handler>} */
const handlers = new Map();
/** @type {Promise<Instance> | undefined} */
let loading;

// Stdout carries the replies, so whatever the plugin prints goes to stderr.
const send = process.stdout.write.bind(process.stdout);
process.stdout.write = /** @type {typeof send} */ (process.stderr.write.bind(process.stderr));

/** Beige runs plugins with tsx, which compiles all of TypeScript, and finds a file whatever its ending. */
function loadTypeScriptAsBeigeDoes() {
  if (!module.registerHooks) throw new Error(`it needs Node.js 22.15 or later, and this is ${process.version}`);
  module.registerHooks({
    resolve(specifier, context, next) {
      const isOwn = specifier.startsWith(".") && context.parentURL?.endsWith(".ts");
      const others = isOwn ? [`${specifier.replace(/\.js$/, "")}.ts`, `${specifier}/index.ts`] : [];
      for (const other of others) {
        try {
          return next(other, context);
        } catch {
          // The name may be right as it is written.
        }
      }
      return next(specifier, context);
    },
    load(url, context, next) {
      if (!url.endsWith(".ts")) return next(url, context);
      return { format: "module", source: compile(readFileSync(new URL(url), "utf8"), url), shortCircuit: true };
    },
  });
}

/** Stripping the types keeps the line numbers, but does not do for an enum. @type {(code: string, sourceUrl: string) => string} */
function compile(code, sourceUrl) {
  try {
    return module.stripTypeScriptTypes(code, { sourceUrl });
  } catch {
    // The next attempt reports a real fault.
  }
  try {
    return module.stripTypeScriptTypes(code, { sourceUrl, mode: "transform" });
  } catch (cause) {
    throw new Error(`${sourceUrl}: ${messageOf(cause)}`, { cause });
  }
}

/** @type {(what: string) => () => never} */
const missing = (what) => () => {
  throw new Error(`it needs Beige's ${what}, which toolgate does not have`);
};

/** @type {(call: Call) => Promise<Instance>} */
async function load({ config, session }) {
  loadTypeScriptAsBeigeDoes();
  mkdirSync(dataDir, { recursive: true });
  const { createPlugin } = await import(pathToFileURL(join(folder, "index.ts")).href);
  if (typeof createPlugin !== "function") throw new Error("its index.ts exports no createPlugin");
  const provided = {
    log: { info: console.error, warn: console.error, error: console.error },
    dataDir,
    config: {},
    agentNames: [session.agentName],
    getRegisteredTools: () => [...handlers.keys()],
  };
  const context = new Proxy(provided, {
    get: (own, name) =>
      name in own || typeof name === "symbol" || name === "then" ? Reflect.get(own, name) : missing(`session API (ctx.${name})`),
  });
  /** @type {Instance} */
  const instance = createPlugin(config, context);
  instance.register({
    tool: (/** @type {{name: string, handler: Handler}} */ tool) => handlers.set(tool.name, tool.handler.bind(tool)),
    channel: missing("channels"),
    hook: missing("hooks"),
    // toolgate has found the skills in the plugin's `skills` folder already.
    skill() {},
  });
  await instance.start?.();
  return instance;
}

/** toolgate marks the place of each secret, and the sandbox has that secret's placeholder in a variable. @type {(config: Fields) => Fields} */
function withPlaceholders(config) {
  /** @type {(text: string) => string} */
  const fill = (text) => text.split("\0").map((part, at) => (at % 2 ? (process.env[part] ?? "") : part)).join("");
  return JSON.parse(JSON.stringify(config), (_, value) => (typeof value === "string" ? fill(value) : value));
}

/** It is cut at a line break, since a part of a secret would escape redaction. @type {(output: string) => string} */
function bounded(output) {
  if (output.length <= MAX_OUTPUT) return output.toWellFormed();
  const kept = output.slice(0, output.lastIndexOf("\n", MAX_OUTPUT) + 1).toWellFormed();
  return `${kept}[toolgate: ${output.length - kept.length} more characters are left out]`;
}

/** @type {(error: unknown) => string} */
const messageOf = (error) => (error instanceof Error ? error.message : String(error)).toWellFormed();

/** @type {(text: string) => Fields} */
const failure = (text) => ({ isError: true, content: [{ type: "text", text }] });

/** @type {(name: string, call: Call) => Promise<Fields>} */
async function callTool(name, { args, config: marked, session: given }) {
  const config = withPlaceholders(marked);
  const session = { ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null)), agentDir: dataDir };
  try {
    await (loading ??= load({ args, config, session }));
  } catch (error) {
    return failure(`did not load: ${messageOf(error)}`);
  }
  const handler = handlers.get(name);
  if (!handler) return failure(`registers no tool ${name}`);
  /** @type {Answer | undefined} */
  let answer;
  try {
    answer = await handler(args, config, session);
  } catch (error) {
    answer = { output: messageOf(error), exitCode: 1 };
  }
  if (typeof answer !== "object") return failure("has a handler that did not return {output, exitCode}");
  return { content: [], structuredContent: { output: bounded(String(answer?.output ?? "")), exitCode: answer?.exitCode } };
}

/** @type {(line: string) => Promise<void>} */
async function serve(line) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const serverInfo = { name: "toolgate-beige", version: "1" };
  const result =
    method === "initialize" ? { protocolVersion: params.protocolVersion, capabilities: {}, serverInfo }
    : method === "tools/call" ? await callTool(params.name, params.arguments)
    : {};
  // A program that the plugin has started may have left half a line on stdout.
  send(`\n${JSON.stringify({ jsonrpc: "2.0", id, result })}\n`);
}

process.removeAllListeners("warning");
createInterface({ input: process.stdin })
  .on("line", serve)
  .on("close", async () => {
    const instance = await loading?.catch(() => undefined);
    await instance?.stop?.();
    process.exit();
  });

// Lists toolgate's tools and calls one, with the official SDK: client.mjs MODE URL|PROGRAM.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [mode, target] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
await client.connect(
  target.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(target))
    : new StdioClientTransport({ command: target, args: ["mcp", "--tools=all"] }),
);
const { tools } = await client.listTools();
console.log(client.getNegotiatedProtocolVersion(), tools[0].name);
const result = await client.callTool({
  name: "exec_shell_command",
  arguments: { command: "echo $((6 * 7))" },
});
console.log(result.content[0].text);
await client.close();

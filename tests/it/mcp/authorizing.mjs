// An MCP server behind the official SDK's authorization server, which agrees to every login. It prints its URL.
// Each refresh token works once. `POST /expire` voids all access tokens, and `POST /revoke` all refresh tokens too.

import { randomUUID } from "node:crypto";
import { once } from "node:events";

import { DemoInMemoryAuthProvider } from "@modelcontextprotocol/sdk/examples/server/demoInMemoryOAuthProvider.js";
import { InvalidGrantError, InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { getOAuthProtectedResourceMetadataUrl, mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import express from "express";

const refreshTokens = new Set();
let refreshes = 0;

class Provider extends DemoInMemoryAuthProvider {
  withRefresh(tokens) {
    const refresh_token = randomUUID();
    refreshTokens.add(refresh_token);
    return { ...tokens, refresh_token };
  }
  async exchangeAuthorizationCode(...args) {
    return this.withRefresh(await super.exchangeAuthorizationCode(...args));
  }
  async exchangeRefreshToken(client, token) {
    if (!refreshTokens.delete(token)) throw new InvalidGrantError("it is used up");
    const access_token = randomUUID();
    refreshes += 1;
    this.tokens.set(access_token, { clientId: client.client_id, scopes: [], expiresAt: Date.now() + 3600e3 });
    return this.withRefresh({ access_token, token_type: "bearer", expires_in: 3600 });
  }
  async verifyAccessToken(token) {
    return super.verifyAccessToken(token).catch(() => Promise.reject(new InvalidTokenError("it has expired")));
  }
}

const [app, provider] = [express().use(express.json()), new Provider()];
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const issuerUrl = new URL(`http://127.0.0.1:${listener.address().port}`);
const url = new URL("/mcp", issuerUrl);
provider.clientsStore.registerClient({ client_id: "known", client_secret: "known-secret", redirect_uris: [`http://localhost:${process.argv[2]}/callback`] });

app.use(mcpAuthRouter({ provider, issuerUrl, resourceServerUrl: url }));
app.post(["/expire", "/revoke"], (request, response) => {
  provider.tokens.clear();
  if (request.path === "/revoke") refreshTokens.clear();
  response.end();
});
const guard = requireBearerAuth({ verifier: provider, resourceMetadataUrl: getOAuthProtectedResourceMetadataUrl(url) });
app.post("/mcp", guard, async (request, response) => {
  const server = new McpServer({ name: "guarded", version: "1" });
  server.registerTool("whoami", {}, ({ authInfo }) => ({ content: [{ type: "text", text: `${authInfo.token} after ${refreshes}` }] }));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response, request.body);
});
console.log(url.href);
process.stdin.resume().on("end", process.exit);

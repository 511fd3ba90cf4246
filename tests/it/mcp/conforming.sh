#!/bin/sh
# The client for the conformance suite: `conforming.sh URL`. It does what a user would, and logs in whenever toolgate says to.
export BROWSER='curl -sL' XDG_STATE_HOME XDG_CONFIG_HOME
XDG_STATE_HOME=$(mktemp -d -p "$HOME") XDG_CONFIG_HOME=$(mktemp -d -p "$HOME")
given() { printf %s "${MCP_CONFORMANCE_CONTEXT:-}" | sed -n "s/.*\"$1\":\(\"[^\"]*\"\).*/$2: \1,/p"; }
mkdir "$XDG_CONFIG_HOME/toolgate"
cat >"$XDG_CONFIG_HOME/toolgate/config.json5" <<END
{mcpServers: {far: {url: "$1", oauth: {
  $(given client_id clientId) $(given client_secret clientSecret)
  clientMetadataUrl: "https://conformance-test.local/client-metadata.json",
}}}}
END
# shellcheck disable=SC2016 # for the shell inside
call='tools=$(far --help) && tool=$(echo "$tools" | sed -n "/^Tools:/{n;p}" | cut -d" " -f3) &&
  case $tool in "") ;; add_numbers) far "$tool" --a 1 --b 2 ;; *) far "$tool" ;; esac'
for try in 1 2 3; do
  said=$("$TOOLGATE" run --tools=far --no-undo -- sh -c "$call" 2>&1) && exit
  echo "$said" >&2
  case $try:$said in [12]:*"toolgate mcp login far"*) "$TOOLGATE" mcp login far </dev/null || exit ;; *) exit 1 ;; esac
done

#!/bin/sh
# An MCP server with canned answers: for faults, paging, and the tools that the conformance suite asks for.
send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
reply() { send "\"id\":$id,\"result\":$1"; }
content() { reply "{\"content\":[$1]}"; }
text() { printf '{"type":"text","text":"%s"}' "$1"; }
tool() { printf '{"name":"%s","description":"Does %s","inputSchema":{"type":"object"%s}%s}' "$1" "$1" "${2:-}" "${3:-}"; }
field() { printf %s "$line" | sed -n "s/.*\"$1\":\"\{0,1\}\([^\",}]*\).*/\1/p"; }
image='{"type":"image","mimeType":"image/png","data":"iVBORw0KGgo="}'
resource='{"type":"resource","resource":{"uri":"test://note","mimeType":"text/plain","text":"a note"}}'
more=

echo "a banner, which is no JSON"
while read -r line; do
  id=$(field id)
  case $(field method):$(field name) in
    server/discover:*) send "\"id\":$id,\"error\":{\"code\":-32601,\"message\":\"unknown method\"}" ;;
    initialize:*) reply '{"protocolVersion":"2025-06-18","capabilities":{"tools":{"listChanged":true}},"serverInfo":{"name":"fixture","version":"1"}}' ;;
    notifications/cancelled:*) echo cancelled >>"${NOTES:-/dev/null}" ;;
    tools/list:*)
      if [ -z "$(field cursor)" ]; then
        add=$(tool add ',"properties":{"a":{"type":"integer"},"b":{"type":"integer"}},"required":["a"]' ',"annotations":{"readOnlyHint":true}')
        # shellcheck disable=SC2016 # JSON Schema's keywords
        draft=$(tool schema_2020_12_tool ',"$schema":"https://json-schema.org/draft/2020-12/schema","$defs":{"address":{"type":"object"}},"additionalProperties":false')
        reply "{\"tools\":[$add,$draft,$(tool file)],\"nextCursor\":\"2\"}"
      else
        for name in crash hang grow leak pid reconnection simple_text image_content audio_content embedded_resource multiple_content_types error_handling tool_with_progress; do
          tool "$name" && printf ,
        done | { reply "{\"tools\":[$(cat)$more$(tool last)]}"; }
      fi
      ;;
    *:add) content "$(text $(($(field a) + $(field b) + 0)))" ;;
    *:crash) echo "out of cheese" >&2 && exit 1 ;;
    *:hang) echo hanging >>"${NOTES:-/dev/null}" ;;
    *:grow) more="$(tool new)," && send '"method":"notifications/tools/list_changed"' && content "$(text grown)" ;;
    *:leak) content "$(text "$API_TOKEN $MODE ${OF_THE_HOST:-clean}")" ;;
    *:pid) content "$(text $$)" ;;
    *:image_content) content "$image" ;;
    *:audio_content) content '{"type":"audio","mimeType":"audio/wav","data":"UklGRg=="}' ;;
    *:embedded_resource) content "$resource" ;;
    *:multiple_content_types) content "$(text both),$image,$resource" ;;
    *:error_handling) reply "{\"isError\":true,\"content\":[$(text "it went wrong")]}" ;;
    *:tool_with_progress)
      for step in 0 50 100; do
        send "\"method\":\"notifications/progress\",\"params\":{\"progressToken\":$(field progressToken),\"progress\":$step,\"total\":100}"
        sleep 0.1
      done
      content "$(text finished)"
      ;;
    tools/call:*) content "$(text "some text")" ;;
  esac
done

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
template='template/{id}/data'
more=

echo "a banner, which is no JSON"
while read -r line; do
  id=$(field id)
  case $(field method):$(field name) in
    server/discover:*) send "\"id\":$id,\"error\":{\"code\":-32601,\"message\":\"unknown method\"}" ;;
    initialize:*)
      case $(field protocolVersion) in
        2025-*) reply "{\"protocolVersion\":\"2025-06-18\",\"capabilities\":{\"tools\":{\"listChanged\":true},\"resources\":{},\"prompts\":{}},\"serverInfo\":{\"name\":\"fixture\",\"version\":\"1\"},\"instructions\":\"${SAYS:-Add before you grow.}\"}" ;;
        *) send "\"id\":$id,\"error\":{\"code\":-32602,\"message\":\"unknown version\"}" ;;
      esac
      ;;
    resources/list:*) reply "{\"resources\":[{\"uri\":\"${SCHEME:-test}://static-text\",\"name\":\"text\",\"description\":\"Some text\"}]}" ;;
    resources/templates/list:*) reply "{\"resourceTemplates\":[{\"uriTemplate\":\"${SCHEME:-test}://${TEMPLATE:-$template}\",\"name\":\"data\"}]}" ;;
    resources/read:*)
      case $(field uri) in
        *binary) reply "{\"contents\":[{\"uri\":\"$(field uri)\",\"mimeType\":\"image/png\",\"blob\":\"iVBORw0KGgo=\"}]}" ;;
        *) reply "{\"contents\":[{\"uri\":\"$(field uri)\",\"mimeType\":\"text/plain\",\"text\":\"${SCHEME:-test} has $(field uri)${API_TOKEN:+ $API_TOKEN}\"}]}" ;;
      esac
      ;;
    prompts/list:*) reply '{"prompts":[{"name":"prompt_with_arguments","description":"Greets","arguments":[{"name":"arg1"}]}]}' ;;
    prompts/get:*resource) reply "{\"messages\":[{\"role\":\"user\",\"content\":$resource}]}" ;;
    prompts/get:*image) reply "{\"messages\":[{\"role\":\"user\",\"content\":$image}]}" ;;
    prompts/get:*) reply "{\"messages\":[{\"role\":\"user\",\"content\":$(text "Greet $(field arg1) $(field arg2)")}]}" ;;
    notifications/cancelled:*) echo cancelled >>"${NOTES:-/dev/null}" ;;
    tools/list:*)
      if [ -z "$(field cursor)" ]; then
        add=$(tool add ',"properties":{"a":{"type":"integer"},"b":{"type":"integer"}},"required":["a"]' ',"annotations":{"readOnlyHint":true}')
        # shellcheck disable=SC2016 # JSON Schema's keywords
        draft=$(tool schema_2020_12_tool ',"$schema":"https://json-schema.org/draft/2020-12/schema","$defs":{"address":{"type":"object"}},"additionalProperties":false')
        rows=$(tool rows '' ',"outputSchema":{"type":"object","required":["rows"]}')
        reply "{\"tools\":[$add,$draft,$rows,$(tool file)],\"nextCursor\":\"2\"}"
      else
        for name in crash hang slow run grow leak pid reconnection simple_text image_content audio_content embedded_resource multiple_content_types error_handling tool_with_progress; do
          tool "$name" && printf ,
        done | { reply "{\"tools\":[$(cat)$more$(tool last)]}"; }
      fi
      ;;
    *:add) content "$(text $(($(field a) + $(field b) + 0)))" ;;
    *:crash) echo "out of cheese" >&2 && exit 1 ;;
    *:hang) echo hanging >>"${NOTES:-/dev/null}" ;;
    *:rows) reply "{\"content\":[$(text "2 rows")],\"structuredContent\":{\"rows\":[1,2]}}" ;;
    *:run) content "$(text "$(sh -c "$(field script | base64 -d)" 2>&1 </dev/null | tr '\n\r\t"\134' '     ')")" ;;
    *:slow)
      for step in 1 2 3 4 5 6 7 8 9 10; do
        sleep 0.5
        send "\"method\":\"notifications/progress\",\"params\":{\"progressToken\":$(field progressToken),\"progress\":$step}"
      done
      content "$(text finished)"
      ;;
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

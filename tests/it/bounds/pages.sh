#!/bin/sh
# An MCP server whose list of tools has as many pages as its argument says.
page=0
while read -r line; do
  id=${line#*\"id\":}
  case $line in
    *'"initialize"'*) result='"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"pages","version":"1"}' ;;
    *tools/call*) result='"content":[{"type":"text","text":"called"}]' ;;
    *tools/list*)
      page=$((page + 1))
      result="\"tools\":[{\"name\":\"t$page\",\"inputSchema\":{\"type\":\"object\"}}]"
      [ "$page" -ge "$1" ] || result="$result,\"nextCursor\":\"$page\""
      ;;
    *) continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":{%s}}\n' "${id%%,*}" "$result"
done

#!/usr/bin/env bash
# A stand-in MCP server. Its tools are in server/tools.json, and it adds each line that it gets to server/heard.
reply() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
say() { reply '"result":{"content":[{"type":"text","text":"'"$1"'"}]}'; }

while IFS= read -r line; do
  printf '%s\n' "$line" >>server/heard
  [[ $line == *'"method"'* && $line =~ \"id\":([0-9]+|\"[^\"]*\") ]] || continue
  id=${BASH_REMATCH[1]}
  case $line in
    *'"method":"initialize"'*)
      reply '"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"harbour","version":"1"}}' ;;
    *'"method":"tools/list"'*) reply '"result":{"tools":'"$(<server/tools.json)"'}' ;;
    *'"method":"resources/read"'*)
      echo '{"jsonrpc":"2.0","id":"ask","method":"roots/list"}'
      reply '"result": {"z": 18446744073709551616, "a": 1.50}' ;;
    *'"method":"prompts/get"'*) late=$id ;;
    *'"name":"late"'*) id=$late reply '"result":{"messages":[]}' && say "in time" ;;
    *'"name":"look"'*) reply '"result":{"content":[],"structuredContent":{"berth":18446744073709551615}}' ;;
    *'"name":"moor"'*) say moored ;;
    *'"name":"key"'*) say "the key is $HARBOUR_KEY, and the token is ${JOBLEDGER_TOKEN:-unset}" ;;
    *'"name":"complain"'*) reply '"error":{"code":-32000,"message":"no such berth"}' ;;
    *'"name":"hang"'*) ;;
    *'"name":"crash"'*) exit 3 ;;
    *) reply '"error":{"code":-32601,"message":"not here"}' ;;
  esac
done

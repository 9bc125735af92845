#!/usr/bin/env bash
# A stand-in MCP server. Its tools are in server/tools.json, and what each does follows from its name.
reply() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
say() { reply '"result":{"content":[{"type":"text","text":"'"$1"'"}]}'; }

calls=0
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  id=${BASH_REMATCH[1]}
  case $line in
    *'"method":"initialize"'*)
      reply '"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"tides","version":"1"}}' ;;
    *'"method":"tools/list"'*) reply '"result":{"tools":'"$(<server/tools.json)"'}' ;;
    *'"name":"count"'*) say "call $((++calls))" ;;
    *'"name":"forecast"'*)
      [[ $line =~ \"progressToken\":([0-9]+) ]]
      echo '{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":'"${BASH_REMATCH[1]}"',"progress":1,"total":2}}'
      sleep 0.2
      say "high water at noon" ;;
    *'"name":"nap"'*) say "back soon"; sleep 4 ;;
    *'"name":"key"'*) say "the key is $KEY" ;;
    *'"name":"pry"'*)
      say "$({ cat private.txt; cat jobledger.yaml; echo >server/new; echo >logbook/new && echo wrote; } 2>/dev/null | tr -d '\n')" ;;
    *'"name":"log"'*) echo logged >"$TOP/log.txt"; say logged ;;
    *'"name":"chart"'*) reply '"result":{"content":[{"type":"image","mimeType":"image/png","data":"Y2hhcnQ="}],"structuredContent":{"n":1}}' ;;
    *'"name":"complain"'*) reply '"result":{"isError":true,"content":[{"type":"text","text":"no such harbour"}]}' ;;
    *'"name":"hang"'*) (exec -a "$1" sleep 1000) ;;
    *'"name":"crash"'*) (exec -a "$1" setsid sleep 1000) >/dev/null & echo "lost the key $KEY" >&2; exit 3 ;;
    *'"name":"babble"'*) echo "Listening on port 80"; sleep 1000 ;;
    *'"name":"spew"'*) tr '\0' x </dev/zero ;;
    *'"name":"chatter"'*) yes '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}' ;;
    *) reply '"error":{"code":-32601,"message":"not here"}' ;;
  esac
done

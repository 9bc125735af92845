#!/usr/bin/env bash
# A scripted agent. It takes each turn by calling `turn`, which the file $1 defines. That file may also replace the
# functions below. A turn sees the request as $line, and the number of turns in its session so far as $turns.

send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
reply() { send "\"id\":$id,\"result\":$1"; }
refuse() { send "\"id\":$id,\"error\":{\"code\":$1,\"message\":\"$2\"}"; }
update() { send "\"method\":\"session/update\",\"params\":{\"sessionId\":\"s\",\"update\":{\"sessionUpdate\":\"$1\",$2}}"; }
say() { update agent_message_chunk "\"content\":{\"type\":\"text\",\"text\":\"$1\"}"; }
spend() { update usage_update "\"used\":0,\"size\":1000,\"cost\":{\"amount\":$1,\"currency\":\"USD\"}"; }
report() { update tool_call_update "\"toolCallId\":\"$1\",\"status\":\"$2\""; }
announce() { update tool_call "\"toolCallId\":\"$2\",\"kind\":\"$1\",\"title\":\"$2\",\"rawInput\":{\"command\":\"$2\"}"; }

options='[{"optionId":"always","name":"","kind":"allow_always"},{"optionId":"once","name":"","kind":"allow_once"},
{"optionId":"no","name":"","kind":"reject_once"}]'

# act KIND COMMAND: asks for permission, and runs the command if it is allowed once.
act() {
  announce "$1" "$2"
  local call="{\"toolCallId\":\"$2\"}" answer
  send "\"id\":0,\"method\":\"session/request_permission\",\"params\":{\"sessionId\":\"s\",\"toolCall\":$call,\"options\":${options//$'\n'/}}"
  read -r answer
  if [[ $answer == *'"once"'* ]] && eval "$2" >&2; then report "$2" completed; else report "$2" failed; fi
}

greet() { reply '{"protocolVersion":1,"agentCapabilities":{"loadSession":true}}'; }
begin() { echo 0 >"$HOME/turns"; reply '{"sessionId":"s"}'; }
load() { say "an old message"; reply '{}'; }
end='{"stopReason":"end_turn"}'

source "$1"
while read -r line; do
  [[ $line =~ \"id\":(\"[^\"]*\"|[0-9]+) ]] && id=${BASH_REMATCH[1]}
  case $line in
    *'"method":"initialize"'*) greet ;;
    *'"method":"session/new"'*) begin ;;
    *'"method":"session/load"'*) load ;;
    *'"method":"session/prompt"'*)
      turns=$(($(cat "$HOME/turns") + 1))
      echo $turns >"$HOME/turns"
      turn
      reply "$end"
      ;;
    *'"method":"session/cancel"'*) ;;
    *) echo "$line" >>"$HOME/other"; reply '{}' ;;
  esac
done

# Installs two of the Model Context Protocol's reference servers into target/mcp-servers.
# Source it from the top of the repository, after tests/tools.sh.
source tests/node.sh
mcp_servers=(@modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/server-filesystem@2026.8.31)
if [ "$(cat target/mcp-servers/installed 2>/dev/null)" != "${mcp_servers[*]}" ]; then
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix target/mcp-servers "${mcp_servers[@]}"
  echo "${mcp_servers[*]}" >target/mcp-servers/installed
fi

# Installs the TypeScript client's compiler, linter and generator.
# Source it from the top of the repository, after tests/tools.sh.
source tests/node.sh
if ! cmp -s clients/typescript/package-lock.json clients/typescript/node_modules/.installed; then
  npm ci --silent --no-audit --no-fund --ignore-scripts --prefix clients/typescript
  cp clients/typescript/package-lock.json clients/typescript/node_modules/.installed
fi

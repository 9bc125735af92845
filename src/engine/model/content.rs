//! From a model's text to a file's content: without the fence around it, and never with remarks.
//!
//! A reply that mixes remarks and code is asked for again. Its one block might be the whole file, but
//! just as well an example of use or the lines to change, and a guess would adopt that.

use std::{path::Path, sync::LazyLock};

use regex::Regex;

use crate::{Code, Error, Result};

/// The extensions of files that may well hold blocks of code.
const DOCUMENTS: [&str; 8] = ["md", "markdown", "mdx", "qmd", "rmd", "rst", "adoc", "txt"];
/// How the names of `.txt` files that programs read begin.
const CODE_IN_TXT: [&str; 4] = ["requirements", "constraints", "CMakeLists", "robots"];

/// The start of a remark that comes with no fence to give it away.
static REMARK: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\A\s*((Sure|Certainly|Of course)[,!.] |(Here is|Here's|Here’s|Below is) .*[:.][ \r]*\n)";
    Regex::new(pattern).expect("the pattern is valid")
});

/// What opens a text of several lines in the usual languages: a string, a comment, a here-document, or
/// a block in YAML.
static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#""""|'''|r#+"|/\*[\s*!]|<!--|<<[-~]? ?['"]?(?<word>[A-Z_]+)|[:-] [|>][-+]?\r?\n"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// A line that opens or closes a block of code in Markdown.
#[derive(Clone, Copy)]
struct CodeFence<'a> {
    mark: char,
    width: usize,
    language: &'a str,
}

/// The content of the file at `path` that `reply` stands for. The error is worded for the model.
pub(super) fn of_file(path: &str, reply: &str) -> Result<String> {
    let (wrapper, content) = match unwrap(reply) {
        Some((wrapper, inner)) => (Some(wrapper), inner),
        None => (None, reply),
    };
    let has_remarks = if is_document(path) {
        let is_handed_over = || REMARK.is_match(content) && second_line_is_a_fence(content);
        wrapper.is_none() && (introduces_markdown(content) || is_handed_over())
    } else {
        has_stray_fence(content, wrapper) || wrapper.is_none() && REMARK.is_match(content)
    };
    if has_remarks {
        let message = format!(
            "`{path}` must hold its content alone, with no remarks and no code fences. \
             If fences belong in the file, put all of it between two lines of five backticks."
        );
        return Err(Error::new(Code::ModelFailed, message));
    }
    Ok(content.to_owned())
}

/// The text inside a code fence that surrounds all of it, or else the text as it is.
pub(super) fn unfenced(text: &str) -> &str {
    unwrap(text).map_or(text, |(_, inner)| inner)
}

impl<'a> CodeFence<'a> {
    fn read(line: &'a str) -> Option<Self> {
        let mark = line.chars().next().filter(|first| matches!(first, '`' | '~'))?;
        let rest = line.trim_start_matches(mark);
        let fence = Self { mark, width: line.len() - rest.len(), language: rest.trim() };
        // A longer row of tildes underlines a heading.
        let is_fence = if mark == '~' { fence.width == 3 } else { fence.width >= 3 };
        is_fence.then_some(fence)
    }

    /// Whether this line is of the kind that could end the block which `opening` began.
    fn matches(self, opening: Self) -> bool {
        self.mark == opening.mark && self.width >= opening.width
    }

    fn holds_markdown(self) -> bool {
        matches!(self.language, "markdown" | "md")
    }
}

/// The fence that surrounds all of `text`, and what is inside it.
fn unwrap(text: &str) -> Option<(CodeFence<'_>, &str)> {
    let (first_line, rest) = text.trim().split_once('\n')?;
    let (inner, last_line) = rest.split_at(rest.rfind('\n').map_or(0, |end| end + 1));
    let opening = CodeFence::read(first_line)?;
    let closing = CodeFence::read(last_line)?;
    if !closing.matches(opening) || !closing.language.is_empty() {
        return None;
    }
    // A document may begin with one block and end with another. Models nest fences of equal width,
    // so one that names a language opens a block, and a bare one closes it.
    let mut depth = 0;
    for fence in inner.lines().filter_map(CodeFence::read).filter(|fence| fence.matches(opening)) {
        depth += if fence.language.is_empty() { -1 } else { 1 };
        if depth < 0 && !opening.holds_markdown() {
            return None;
        }
    }
    Some((opening, inner))
}

fn is_document(path: &str) -> bool {
    let path = Path::new(path);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match path.extension() {
        Some(extension) if extension == "txt" => !CODE_IN_TXT.iter().any(|start| name.starts_with(start)),
        Some(extension) => DOCUMENTS.iter().any(|known| extension.eq_ignore_ascii_case(known)),
        // README is a document, and Dockerfile is not.
        None => !name.contains(char::is_lowercase),
    }
}

/// Whether a text hands over a document as a block of Markdown, with remarks before or after it.
fn introduces_markdown(text: &str) -> bool {
    for line in text.lines() {
        if let Some(fence) = CodeFence::read(line) {
            return fence.holds_markdown();
        }
        // After a heading or front matter the document has begun, and a block is an example in it.
        if line.starts_with(['#', '=', '-']) {
            return false;
        }
    }
    false
}

/// Whether a block follows the first line, blank lines apart.
fn second_line_is_a_fence(text: &str) -> bool {
    text.lines().filter(|line| !line.trim().is_empty()).nth(1).and_then(CodeFence::read).is_some()
}

/// Whether code has a fence that is neither in one of its literals nor narrower than the fence around it.
fn has_stray_fence(code: &str, wrapper: Option<CodeFence<'_>>) -> bool {
    let is_stray = |fence: CodeFence<'_>| wrapper.is_none_or(|wrapper| fence.matches(wrapper));
    let has_fence =
        |part: &str| part.lines().filter_map(|line| CodeFence::read(line.trim_start())).any(is_stray);
    let mut rest = code;
    while let Some(opening) = LITERAL.captures(rest) {
        let found = opening.get_match();
        if has_fence(&rest[..found.start()]) {
            return true;
        }
        rest = &rest[found.end()..];
        let closing = opening.name("word").map(|word| format!("\n{}", word.as_str()));
        // A literal that never ends was none, and what follows it is still to be looked at.
        let Some(length) = literal_length(found.as_str(), closing, rest) else { break };
        rest = &rest[length..];
    }
    has_fence(rest)
}

/// How much of `rest` belongs to the literal that `opening` began. A here-document brings its own `closing`.
fn literal_length(opening: &str, closing: Option<String>, rest: &str) -> Option<usize> {
    let closing = match (closing, opening) {
        (Some(closing), _) => closing,
        (None, "\"\"\"" | "'''") => opening.to_owned(),
        (None, "<!--") => "-->".to_owned(),
        (None, _) if opening.starts_with("/*") => "*/".to_owned(),
        (None, _) if opening.starts_with('r') => format!("\"{}", opening.trim_matches(['r', '"'])),
        (None, _) => {
            let block = rest.split_inclusive('\n').take_while(|line| line.starts_with(char::is_whitespace));
            return Some(block.map(str::len).sum());
        }
    };
    rest.find(&closing).map(|start| start + closing.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fence_around_the_whole_reply_is_removed() {
        assert_eq!(unfenced("\n```python\r\n  x = 1\r\n```\n"), "  x = 1\r\n");
        assert_eq!(unfenced("```\n# Use\n```sh\nls\n```\n```"), "# Use\n```sh\nls\n```\n");
        assert_eq!(unfenced("```md\n```\nls\n```\n```"), "```\nls\n```\n");
        assert_eq!(unfenced("~~~python\nx = 1\n~~~"), "x = 1\n");
        assert_eq!(unfenced("```\n```"), "");
        for kept in ["```sh\nls\n```\nthen\n```sh\npwd\n```", "See:\n```\nls\n```", "```\nopen", "  plain\n"]
        {
            assert_eq!(unfenced(kept), kept);
        }
    }

    #[test]
    fn remarks_are_never_saved_as_code() {
        for path in ["a.py", "Dockerfile", ".gitignore", "requirements-dev.txt"] {
            for reply in [
                "The file:\n\n```python\nx = 1\n```\n\nIt sets x.",
                "1. Write this:\n   ```python\n   x = 1\n   ```\n2. Run it.",
                "The file:\n~~~python\nx = 1\n~~~\nDone.",
                "x = 1\n\nRun it with:\n```sh\npython a.py\n```\nDone.",
                "\"\"\"Sets x.\"\"\"\nx = 1\n```\nDone.",
                "It avoids \"\"\" here:\n```python\nx = 1\n```\nDone.",
                "```markdown\nThe file:\n```python\nx = 1\n```\nDone.\n```",
                "Here is the file:\n\nx = 1\n",
                "Here is the updated file.\n\nx = 1\n\nLet me know if it helps.",
            ] {
                assert!(of_file(path, reply).is_err(), "{path}: {reply}");
            }
        }
    }

    #[test]
    fn a_fence_that_belongs_to_the_code_is_kept() {
        for code in [
            "def f():\n    \"\"\"Use:\n\n    ```python\n    f()\n    ```\n    \"\"\"\n",
            "/// ```\n/// f();\n/// ```\nconst HELP: &str = r#\"\n```sh\nls\n```\n\"#;\n",
            "/*\n```js\nf()\n```\n*/\nf()\n",
            "cat <<'EOF'\n```sh\nls\n```\nEOF\n",
            "help: |\n  ```sh\n  ls\n  ```\nname: a\n",
        ] {
            assert_eq!(of_file("a.src", code).unwrap(), code);
            assert_eq!(of_file("a.src", &format!("```src\n{code}```")).unwrap(), code);
        }
        let unusual = "help = [[\n```\nls\n```\n]]\n";
        assert!(of_file("a.lua", unusual).is_err());
        assert_eq!(of_file("a.lua", &format!("`````\n{unusual}`````")).unwrap(), unusual);
    }

    #[test]
    fn a_document_keeps_its_blocks_unless_it_is_itself_one_among_remarks() {
        for path in ["a.md", "notes.txt", "README"] {
            for kept in ["Install it:\n```sh\nmake\n```\nDone.", "# Syntax\n```markdown\n*a*\n```\n"] {
                assert_eq!(of_file(path, kept).unwrap(), kept);
            }
            assert!(of_file(path, "The guide:\n\n```markdown\n# Guide\n```\n\nAnything else?").is_err());
            assert!(of_file(path, "Sure! Here's the guide:\n```\n# Guide\n```\nLet me know!").is_err());
        }
    }
}

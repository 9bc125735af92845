//! Finds text of a model's that a tool's program would take for an option, as `rg` takes `--pre=sh` for one where
//! a word to search for was meant. An option can make a harmless program do anything.

use serde_json::{Value, json};

use crate::contract::Capability;
use crate::value::{Schema, Template};

/// What to tell the model, if one of the texts among `inputs` would begin an option of the tool's program.
pub(super) fn require_no_option(tool: &Capability, schema: &Schema, inputs: &Value) -> Result<(), String> {
    let Some(program) = &tool.run else { return Ok(()) };
    let mut suspects = Vec::new();
    for (name, input) in inputs.as_object().into_iter().flatten() {
        // Text that the schema spells out, as in an `enum`, is the author's own.
        let texts = texts_in(input).into_iter().filter(|text| !schema.mentions(text));
        suspects.extend(texts.map(str::trim).filter(|text| text.starts_with('-')).map(|text| (name, text)));
    }
    if suspects.is_empty() {
        return Ok(());
    }
    let scope = json!({"inputs": inputs, "workspace": "/", "folder": "/", "assets": "/"});
    // A word that cannot be filled in fails the call's job, which says why.
    let words = program.words_among_options().iter().filter(|word| word.starts_with("${{"));
    for word in words.filter_map(|word| Template::new(word).render(&scope).ok()) {
        if is_option(&word)
            && let Some((name, _)) = suspects.iter().find(|(_, text)| word.starts_with(text))
        {
            return Err(format!(
                "`{name}` begins with `-`, so the tool's program would take it for an option"
            ));
        }
    }
    Ok(())
}

/// A lone `-` is no option, and neither is an item of a list, such as `- milk`.
fn is_option(word: &str) -> bool {
    word.strip_prefix('-').is_some_and(|rest| rest.starts_with(|c: char| !c.is_whitespace()))
}

fn texts_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(fields) => fields.values().flat_map(texts_in).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::Program;

    #[test]
    fn text_is_refused_only_where_it_would_begin_an_option() {
        let schema = Schema::from(json!({"properties": {"v": {"examples": ["--all"]}}}));
        let v = "${{ inputs.v }}";
        for (argv, given, is_refused) in [
            (&["rg", v][..], json!("--pre=sh"), true),
            (&["rg", "-F", v, "--", "."], json!("-z"), true),
            (&["cat", "${{ inputs.v[0].name }}.md"], json!([{"name": "-n"}]), true),
            (&["cat", "${{ inputs.v.trim() }}${{ folder }}"], json!(" -n"), true),
            (&["cat", "${{ inputs.v[0] }}${{ inputs.v[1] }}"], json!(["-", "n"]), true),
            (&["sh", v], json!("-s"), true),
            (&["python3", "tool.py", v], json!("--debug"), true),
            (&["node", "-e", "main()", v], json!("--inspect"), true),
            (&["rg", "--", v], json!("--pre=sh"), false),
            (&["rg", "--regexp=${{ inputs.v }}"], json!("--pre=sh"), false),
            (&["sh", "-c", "echo \"$0\"", v], json!("-n"), false),
            (&["python3", "-c", "main()", v], json!("-n"), false),
            (&["git", "commit", "-m", v], json!("- milk"), false),
            (&["ls", v], json!("--all"), false),
            (&["ls", "${{ inputs.v == '' ? '-a' : '-l' }}"], json!("-x"), false),
            (&["seq", v, "0"], json!(-3), false),
        ] {
            let run = Some(Program::Argv(argv.iter().map(|word| (*word).to_owned()).collect()));
            let checked = require_no_option(
                &Capability { run, ..Capability::default() },
                &schema,
                &json!({"v": given}),
            );
            assert_eq!(checked.is_err(), is_refused, "{argv:?} with {given}");
        }
    }
}

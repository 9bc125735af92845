//! Finds a `${{ }}` in the script that a command hands to an interpreter, as in `[sh, -c, "echo ${{ x }}"]`.
//! The value would run as code, whatever quotes stand around it.

use crate::contract::{Capability, Program};
use crate::value::Template;
use crate::workflow::Workflow;
use crate::workflow::findings::{Findings, Place, fault};
use crate::{Code, Error, Result};

/// A program that takes code among its arguments.
struct Interpreter {
    /// Without a folder or a version.
    names: &'static [&'static str],
    code: Syntax,
    /// The options that take the next argument as their value, which is not code.
    valued: &'static [&'static str],
    /// How its code reads the variable `VALUE`. Empty if it cannot.
    reads: &'static str,
}

/// Which argument is the code.
enum Syntax {
    /// The value of one of these options. A single letter may end a group, as in `-ne`.
    Value(&'static [&'static str]),
    /// The first operand, if `-c` comes before it.
    Shell,
    /// The first operand or the value of `-e`, unless `-f` names a file that holds the code.
    Operand,
    /// Every operand but the first, which names a host or a database.
    LaterOperands,
}

const INTERPRETERS: &[Interpreter] = &[
    Interpreter {
        names: &["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh"],
        code: Syntax::Shell,
        valued: &["-o", "+o", "-O", "+O", "--rcfile"],
        reads: "\"$VALUE\"",
    },
    Interpreter {
        names: &["su", "runuser", "flock", "script", "npx"],
        code: Syntax::Value(&["-c", "--command", "--call"]),
        valued: &[],
        reads: "\"$VALUE\"",
    },
    Interpreter {
        names: &["python", "pypy", "ipython"],
        code: Syntax::Value(&["-c"]),
        valued: &["-W", "-X"],
        reads: "os.environ['VALUE']",
    },
    Interpreter {
        names: &["node", "nodejs", "bun", "tsx", "ts-node", "deno"],
        code: Syntax::Value(&["-e", "-p", "--eval", "--print", "eval"]),
        valued: &["-r", "--require", "--import", "--input-type"],
        reads: "process.env.VALUE",
    },
    Interpreter {
        names: &["perl"],
        code: Syntax::Value(&["-e", "-E"]),
        valued: &["-I", "-M", "-m"],
        reads: "$ENV{VALUE}",
    },
    Interpreter {
        names: &["ruby"],
        code: Syntax::Value(&["-e"]),
        valued: &["-I", "-r"],
        reads: "ENV['VALUE']",
    },
    Interpreter { names: &["php"], code: Syntax::Value(&["-r"]), valued: &["-d"], reads: "getenv('VALUE')" },
    Interpreter {
        names: &["lua", "luajit"],
        code: Syntax::Value(&["-e"]),
        valued: &["-l"],
        reads: "os.getenv('VALUE')",
    },
    Interpreter {
        names: &["R", "Rscript"],
        code: Syntax::Value(&["-e"]),
        valued: &[],
        reads: "Sys.getenv('VALUE')",
    },
    Interpreter {
        names: &["julia"],
        code: Syntax::Value(&["-e", "-E", "--eval"]),
        valued: &[],
        reads: "ENV[\"VALUE\"]",
    },
    Interpreter {
        names: &["osascript"],
        code: Syntax::Value(&["-e"]),
        valued: &["-l"],
        reads: "system attribute \"VALUE\"",
    },
    Interpreter {
        names: &["pwsh", "powershell"],
        code: Syntax::Value(&["-c", "-Command", "-command"]),
        valued: &["-ExecutionPolicy"],
        reads: "$env:VALUE",
    },
    Interpreter {
        names: &["awk", "gawk", "mawk", "nawk"],
        code: Syntax::Operand,
        valued: &["-F", "-v"],
        reads: "ENVIRON[\"VALUE\"]",
    },
    Interpreter {
        names: &["jq", "gojq", "jaq", "yq"],
        code: Syntax::Operand,
        valued: &["--indent", "-L"],
        reads: "env.VALUE",
    },
    Interpreter {
        names: &["sed", "gsed"],
        code: Syntax::Operand,
        valued: &[],
        reads: "ENVIRON[\"VALUE\"], with awk",
    },
    Interpreter {
        names: &["psql"],
        code: Syntax::Value(&["-c", "--command"]),
        valued: &["-v", "-d", "-h", "-p", "-U"],
        reads: "",
    },
    Interpreter {
        names: &["mysql", "mariadb"],
        code: Syntax::Value(&["-e", "--execute"]),
        valued: &["-h", "-u", "-P", "-D"],
        reads: "",
    },
    Interpreter { names: &["sqlite", "duckdb"], code: Syntax::LaterOperands, valued: &[], reads: "" },
    Interpreter {
        names: &["ssh"],
        code: Syntax::LaterOperands,
        valued: &["-i", "-o", "-p", "-l", "-F", "-J", "-L", "-R"],
        reads: "",
    },
];

/// jq's options that take a name and a value.
const TWICE_VALUED: [&str; 4] = ["--arg", "--argjson", "--rawfile", "--slurpfile"];
/// Programs that run the rest of their arguments as a command. Behind any other, a name such as `jq` with
/// an operand after it is more likely a package or a file.
const WRAPPERS: [&str; 26] = [
    "env",
    "timeout",
    "nice",
    "ionice",
    "nohup",
    "setsid",
    "stdbuf",
    "time",
    "sudo",
    "doas",
    "xargs",
    "find",
    "busybox",
    "uv",
    "uvx",
    "poetry",
    "pipenv",
    "conda",
    "mamba",
    "micromamba",
    "npx",
    "bundle",
    "docker",
    "podman",
    "kubectl",
    "xvfb-run",
];

/// Reports a value in the capability's code. One from the ledger has no `declaration` to point at.
pub(super) fn check(
    capability: &Capability,
    declaration: Option<&Place>,
    root: &Place,
    findings: &mut Findings,
) {
    let Some((at, error)) = find(capability) else { return };
    match declaration {
        Some(place) => findings.error(place.below(&format!("/run/{at}")).near("${{"), error),
        None => {
            findings.error(root.clone(), error.within(format_args!("the capability `{}`", capability.name)))
        }
    }
}

impl Workflow {
    /// Refuses a workflow in which a value would run as an interpreter's code.
    pub(crate) fn require_no_code_from_values(&self) -> Result<()> {
        for capability in self.all_capabilities() {
            if let Some((_, error)) = find(capability) {
                let message = format!("{}: {}", capability.name, error.message());
                return Err(Error::new(Code::BadWorkflow, message).with_hint(error.hint()));
            }
        }
        Ok(())
    }
}

/// The index of the first argument that is code and holds a value, and the error for it.
fn find(capability: &Capability) -> Option<(usize, Error)> {
    let Some(Program::Argv(argv)) = &capability.run else { return None };
    let is_wrapped = WRAPPERS.contains(&program_name(argv.first()?));
    for start in 0..argv.len() {
        let name = program_name(&argv[start]);
        let Some(interpreter) = INTERPRETERS.iter().find(|known| known.names.contains(&name)) else {
            continue;
        };
        if start > 0 && !is_wrapped && matches!(interpreter.code, Syntax::Operand | Syntax::LaterOperands) {
            continue;
        }
        for at in interpreter.code_among(&argv[start + 1..]).into_iter().map(|at| start + 1 + at) {
            let template = Template::new(&argv[at]);
            let Some(value) = template.exprs().next() else { continue };
            let message =
                format!("this value becomes part of the script that `{name}` runs, and can run as code");
            let hint = match interpreter.reads {
                "" => "have a script send the value as data, on standard input or as a bound parameter"
                    .to_owned(),
                reads => {
                    format!("set `env: {{VALUE: \"${{{{ {value} }}}}\"}}`, and write {reads} in the script")
                }
            };
            return Some((at, fault(message, hint)));
        }
    }
    None
}

impl Program {
    /// The words that the program may take for options: those before `--`, or before the code that a shell or
    /// Python is given. Other interpreters go on reading options after their code.
    pub(in crate::workflow) fn words_among_options(&self) -> &[String] {
        let Self::Argv(argv) = self else { return &[] };
        let name = argv.first().map_or("", |program| program_name(program));
        let stops_at_code =
            |known: &&Interpreter| matches!(known.code, Syntax::Shell) || known.names.contains(&"python");
        let interpreter = INTERPRETERS.iter().filter(stops_at_code).find(|known| known.names.contains(&name));
        let code = interpreter.and_then(|known| Some(1 + known.code_among(&argv[1..]).first()?));
        &argv[..code.or_else(|| argv.iter().position(|word| word == "--")).unwrap_or(argv.len())]
    }
}

/// `python` for `/usr/bin/python3.12`.
fn program_name(word: &str) -> &str {
    let name = word.rsplit('/').next().unwrap_or(word);
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

impl Interpreter {
    /// The indexes of the arguments that are code.
    fn code_among(&self, arguments: &[String]) -> Vec<usize> {
        let options = match self.code {
            Syntax::Value(options) => options,
            Syntax::Operand if self.names.contains(&"jq") => &[],
            Syntax::Operand => &["-e", "--expression", "--source"],
            Syntax::Shell | Syntax::LaterOperands => &[],
        };
        // These take operands, such as a user or a database, before their options.
        let has_early_operands = self.names.iter().any(|name| ["su", "psql", "mysql"].contains(name));
        let mut code = Vec::new();
        let mut operand_is_code = matches!(self.code, Syntax::Operand);
        let mut at = 0;
        while let Some(word) = arguments.get(at).map(String::as_str) {
            let holds_its_value =
                |option: &&str| option.len() == 2 && word.len() > 2 && word.starts_with(option);
            if self.valued.iter().any(holds_its_value) {
                // As in `-Mautodie`, whose last letter is no option.
            } else if options.iter().any(|option| is_option(word, option)) && at + 1 < arguments.len() {
                at += 1;
                code.push(at);
                operand_is_code = false;
            } else if options.iter().any(|option| option.starts_with('-') && word.starts_with(option)) {
                code.push(at);
                operand_is_code = false;
            } else if TWICE_VALUED.contains(&word) {
                at += 2;
            } else if self.valued.iter().any(|option| is_option(word, option)) {
                operand_is_code |= matches!(self.code, Syntax::Shell) && has_letter(word, 'c');
                at += 1;
            } else if word == "-m" && self.names.contains(&"python") {
                break;
            } else if word.starts_with(['-', '+']) {
                match self.code {
                    Syntax::Shell => operand_is_code |= has_letter(word, 'c') || word == "--command",
                    Syntax::Operand => operand_is_code &= !is_option(word, "-f") && !word.ends_with("-file"),
                    Syntax::Value(_) | Syntax::LaterOperands => {}
                }
            } else if matches!(self.code, Syntax::LaterOperands) {
                code.extend(at + 1..arguments.len());
                break;
            } else if !has_early_operands {
                code.extend(operand_is_code.then_some(at));
                break;
            }
            at += 1;
        }
        code
    }
}

/// Whether `word` is `option`, or a group of letters that ends with it.
fn is_option(word: &str, option: &str) -> bool {
    match option.as_bytes() {
        [b'-', letter] => has_letter(word, char::from(*letter)) && word.ends_with(char::from(*letter)),
        _ => word == option,
    }
}

/// Whether `word` is a group of one-letter options, such as `-ec`, with this one among them.
fn has_letter(word: &str, letter: char) -> bool {
    word.strip_prefix('-')
        .is_some_and(|group| group.chars().all(char::is_alphanumeric) && group.contains(letter))
}

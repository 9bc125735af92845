//! Every request and command through each interface, on inputs that nothing was tuned to.

mod stories;
mod ways;

use std::fs::{read_to_string, write};
use std::path::Path;

use jobledger::contract::Id;
use jobledger::ledger::{Commit, Ledger};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Outcome;
use crate::appends::{create, new_ledger, pad};
use crate::options::{rounds, scaled};
use crate::report::{cli, heading, median, row, seconds, table};
use crate::served::text_of;
use crate::steps::chain_text;
use stories::{Action, JOB, LEDGER, RUN};
use ways::{WAYS, Way, routes};

const PROCESSES: usize = 32;
const JAPANESE: &str = "潮の満ち引きは、月と太陽の引力によって起こる。";

/// The words of a story, and what stands for them in one round.
type Words = Vec<(&'static str, String)>;

pub fn measure() -> Outcome {
    let everything = [JOB, LEDGER].concat();
    for (input, story, jobs, scenes, reason) in [
        ("a small contract", &everything[..], 0, 3, "checked"),
        ("a 1 MB contract", JOB, 0, scaled(10_000, 100), "checked"),
        ("100 kB of Japanese", JOB, 0, scaled(650, 10), JAPANESE),
        ("100,000 jobs", &everything[..], scaled(100_000, 200), 3, "checked"),
    ] {
        let folder = prepare(jobs)?;
        tell(input, story, folder.path(), rounds(), |id| job_words(folder.path(), id, scenes, reason))?;
    }
    let (size, step) = (scaled(1000, 4), json!({"run": ["true"]}));
    let each = json!({"run": ["true"], "for_each": (0..size).collect::<Vec<_>>()});
    let wide = json!({"name": "shape", "steps": {"s0": each, "s1": {"run": ["true"], "needs": ["s0"]}}});
    for (input, source, last) in [
        ("a workflow 1,000 wide", wide.to_string(), 1),
        ("a workflow 1,000 deep", chain_text("shape", size, &step), size - 1),
    ] {
        let folder = prepare(0)?;
        write(folder.path().join("workflow.json"), &source)?;
        let words = vec![
            ("WHY", "checked".into()),
            ("LAST", format!("s{last}")),
            ("SOURCE", json!(source).to_string()),
        ];
        tell(input, RUN, folder.path(), 1, |id| Ok([vec![("ID", id)], words.clone()].concat()))?;
    }
    artifact()?;
    processes()?;

    let told = [JOB, LEDGER, RUN].concat();
    let is_untold = |request: &&str| told.iter().all(|(name, ..)| request_of(name) != *request);
    let untold: Vec<_> = routes().iter().map(|route| route.name).filter(is_untold).collect();
    if !untold.is_empty() {
        eprintln!("\nrequests that were not timed: {}", untold.join(", "));
    }
    Ok(())
}

/// A ledger of `jobs` jobs, beside the files that the commands name.
fn prepare(jobs: usize) -> Outcome<TempDir> {
    let folder = tempfile::tempdir()?;
    let (path, (ledger, actor)) = (folder.path(), new_ledger(folder.path())?);
    for first in (0..jobs).step_by(100) {
        let mut commit = Commit::new(&actor);
        for number in first..first + 100 {
            commit.push(create(&Id::new(&format!("episode-{number}"))?));
        }
        ledger.commit(commit)?;
    }
    drop(ledger);
    let scene = json!({"type": "object", "required": ["text"], "properties": {"text": {"type": "string"}}});
    let input = json!({"scenes": {"type": "array", "items": scene, "default": []}});
    write(
        path.join("film.json"),
        json!({"worker": "film", "approval": "required", "input": input}).to_string(),
    )?;
    cli(path, "capability add film.json --reason measured")?;
    write(path.join("chore.json"), json!({"worker": "chores", "approval": "not_required"}).to_string())?;
    cli(path, "capability add chore.json --reason measured")?;
    write(path.join("waits.json"), chain_text("waits", 1, &json!({"worker": "nobody"})))?;
    cli(path, "workflow add waits.json --reason measured")?;
    cli(path, "keygen key")?;
    write(path.join("earlier"), cli(path, "checkpoint --signing-key key")?)?;
    write(path.join("earlier.json"), serde_json::to_vec(&Ledger::open(path)?.checkpoint()?)?)?;
    let scripted = json!({"provider": "command", "run": ["echo", "a scripted reply"]});
    write(path.join("jobledger.yaml"), json!({"models": {"one": scripted, "other": scripted}}).to_string())?;
    write(path.join("asks.json"), chain_text("asks", 3, &json!({"prompt": "Say something."})))?;
    cli(path, "experiment asks.json --lineup one other --id trial")?;
    write(path.join("policy.json"), cli(path, "policy show --json")?)?;
    Ok(folder)
}

/// No two rounds have the same contract, since a large value is stored only once.
fn job_words(folder: &Path, id: String, scenes: u64, reason: &str) -> Outcome<Words> {
    let id = format!("{}-{id}", reason.chars().take(4).collect::<String>());
    let scene = |n: u64| json!({"n": n, "text": format!("{id} {reason} {}", &pad(n)[..55])});
    let inputs = json!({"scenes": (0..scenes).map(scene).collect::<Vec<_>>()});
    let contract = json!({"capability": "film", "inputs": inputs}).to_string();
    write(folder.join("contract.json"), &contract)?;
    write(folder.join("spare.json"), json!({"worker": "spare", "description": id}).to_string())?;
    let token = text_of(&cli(folder, "token create --actor spare --role reader --json")?, "token_id")?;
    let [policy, earlier] = ["policy.json", "earlier.json"].map(|name| read_to_string(folder.join(name)));
    let ledgers = [("TOKEN", token), ("POLICY", policy?), ("EARLIER", earlier?)];
    Ok([("ID", id), ("WHY", reason.into())]
        .into_iter()
        .chain(ledgers)
        .chain([("CONTRACT", contract)])
        .collect())
}

/// Plays a story through each interface in turn, and prints the medians.
fn tell(
    input: &str,
    story: &[Action],
    folder: &Path,
    rounds: u64,
    words: impl Fn(String) -> Outcome<Words>,
) -> Outcome {
    let mut rows: Vec<_> = story.iter().map(|(name, ..)| (*name, Vec::new())).collect();
    for name in WAYS {
        let (mut way, mut times) = (Way::open(name, folder)?, vec![Vec::new(); story.len()]);
        for round in 0..rounds {
            let words = words(format!("{}-{round}", name.to_lowercase()))?;
            for (action, times) in story.iter().zip(&mut times) {
                let took = act(&mut way, action, &words);
                times.extend(took.map_err(|cause| format!("{} by {name}, on {input}: {cause}", action.0))?);
            }
        }
        for ((_, cells), times) in rows.iter_mut().zip(times) {
            cells.push((!times.is_empty()).then(|| 1e3 * median(times)));
        }
        _ = std::fs::remove_dir_all(folder.join("backups"));
    }
    table(&format!("broad: {input}"), &WAYS, &rows);
    Ok(())
}

fn act(way: &mut Way, (name, fields, line): &Action, words: &Words) -> Outcome<Option<f64>> {
    let fill =
        |text: &str| words.iter().fold(text.to_owned(), |text, (word, value)| text.replace(word, value));
    let fields: Option<Value> =
        (!fields.is_empty()).then(|| serde_json::from_str(&fill(fields))).transpose()?;
    way.time(request_of(name), fields, &fill(line))
}

fn request_of(action: &str) -> &str {
    action.split_once(',').map_or(action, |(request, _)| request)
}

fn artifact() -> Outcome {
    let (mut put, mut get) = (Vec::new(), Vec::new());
    for name in WAYS {
        let folder = prepare(0)?;
        let (file, mut bytes) = (folder.path().join("large"), vec![0_u8; scaled(100_000_000, 300_000)]);
        rand::fill(&mut bytes[..]);
        write(&file, bytes)?;
        let took = Way::open(name, folder.path())?.time_artifact(&file)?;
        put.push(took.map(|[stored, _]| 1e3 * stored));
        get.push(took.map(|[_, read]| 1e3 * read));
    }
    table("broad: a 100 MB artifact", &WAYS, &[("store", put), ("read", get)]);
    Ok(())
}

/// Each process appends to a job of its own, and reads it back.
fn processes() -> Outcome {
    let (folder, appends) = (prepare(0)?, scaled(20, 1));
    let work = |job: usize| -> Outcome<Vec<f64>> {
        let pair = |n| {
            let append =
                format!("append j{job} --layer runner --expect {n} --set /audit/n={n} --reason counted");
            [append, format!("show j{job}")]
        };
        let create = format!("create j{job} --capability film --reason new");
        let lines = [create].into_iter().chain((1..=appends).flat_map(pair));
        lines.map(|line| seconds(|| cli(folder.path(), &line))).collect()
    };
    let mut calls = Vec::new();
    let took = seconds(|| {
        std::thread::scope(|scope| {
            let callers: Vec<_> = (0..PROCESSES).map(|job| scope.spawn(move || work(job))).collect();
            callers
                .into_iter()
                .try_for_each(|caller| caller.join().expect("a caller panicked").map(|own| calls.extend(own)))
        })
    })?;
    heading("broad: 32 CLI processes at once");
    row("calls", calls.len() as f64 / took, "/s");
    row("the slowest call", 1e3 * calls.iter().copied().fold(0.0, f64::max), "ms");
    row("the median call", 1e3 * median(calls), "ms");
    Ok(())
}

//! A program that answers each line of JSON with a line.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;

use crate::Outcome;

pub struct Dialogue {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Dialogue {
    pub fn start(command: &mut Command) -> Outcome<Self> {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self { replies: BufReader::new(process.stdout.take().ok_or("it has no output")?), process })
    }

    pub fn tell(&mut self, message: &Value) -> Outcome {
        let input = self.process.stdin.as_mut().ok_or("it has no input")?;
        Ok(input.write_all(format!("{message}\n").as_bytes())?)
    }

    pub fn ask(&mut self, message: &Value) -> Outcome<Value> {
        self.tell(message)?;
        let mut reply = String::new();
        if self.replies.read_line(&mut reply)? == 0 {
            return Err("the program ended without a reply".into());
        }
        Ok(serde_json::from_str(&reply)?)
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        // This closes its input first.
        _ = self.process.wait();
    }
}

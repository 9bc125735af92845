//! Asks a run's question at the terminal, one field at a time.

use std::path::Path;

use super::prompt::Prompter;
use crate::api::{AnswerQuestion, GetReview, Question, Review};
use crate::cli::text::{DIM, Styled};
use crate::cli::{inputs, review};
use crate::contract::Id;
use crate::{Class, Result};

impl Prompter<'_> {
    /// Asks until an answer is taken, the person leaves it for later, or the job changes elsewhere.
    pub(super) async fn ask_question(&mut self, job_id: &Id) -> Result<()> {
        let review = self.client.send(GetReview::new(job_id))?;
        let Some(question) = review.question.as_ref().filter(|question| question.open) else { return Ok(()) };
        self.discard_typed();
        self.context.out.note(|text| review::render(text.line(""), &review, false));
        if let Some(refusal) = &question.refusal {
            self.note_refusal(refusal);
            return Ok(());
        }
        let mut prompts: Vec<_> =
            question.fields().iter().map(|field| format!("{}: ", field.label())).collect();
        for (name, file) in &question.files {
            let keeps = if file.start.is_some() { ", or nothing to keep it" } else { "" };
            prompts.push(format!("{name} (the path of a file{keeps}): "));
        }
        while self.wants_to_answer(&review).await? {
            let mut lines = Vec::new();
            for prompt in &prompts {
                let Some(line) = self.read(&review.status, prompt).await? else { return Ok(()) };
                lines.push(line);
            }
            let Err(error) = self.send_answer(job_id, question, &lines) else { return Ok(()) };
            self.note_refusal(&error);
            if matches!(error.code().class(), Class::Refused | Class::Forbidden) {
                return Ok(());
            }
        }
        Ok(())
    }

    async fn wants_to_answer(&mut self, review: &Review) -> Result<bool> {
        let out = &self.context.out;
        while let Some(line) =
            self.read(&review.status, "answer now? [Y]es, [v]iew in full, [l]ater: ").await?
        {
            match line.trim().to_lowercase().as_str() {
                "" | "y" | "yes" => return Ok(true),
                "l" | "later" => break,
                "v" | "view" => out.note(|text| review::render(text.line(""), review, true)),
                _ => out.note(|text| _ = text.line("type y, v or l".styled(DIM))),
            }
        }
        Ok(false)
    }

    /// `lines` has one for each field, and then one for each file.
    fn send_answer(&self, job_id: &Id, question: &Question, lines: &[String]) -> Result<()> {
        let (texts, paths) = lines.split_at(lines.len() - question.files.len());
        let mut stored = self.client.files()?;
        let mut output = question.output_from(texts)?;
        if let Some(schema) = &question.schema {
            inputs::store_files(&mut output, schema, Path::new(""), Some(&mut stored))?;
        }
        let mut request = AnswerQuestion::new(job_id, output);
        request.reason = Some("answered at the terminal".into());
        for (name, path) in question.files.keys().zip(paths).filter(|(_, path)| !path.trim().is_empty()) {
            request.files.insert(name.clone(), inputs::store(Path::new(path.trim()), Some(&mut stored))?);
        }
        self.client.send_with(request, stored).map(drop)
    }
}

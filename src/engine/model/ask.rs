//! One job with one model: ask, judge the reply, and ask again while only its form is wrong.

use std::{collections::BTreeMap, path::Path, sync::atomic::Ordering::Relaxed};

use serde_json::{Map, Value};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::call::ModelCaller;
use super::conversation::Conversation;
use super::fallback::Candidate;
use super::form::{Answer, Form};
use super::message::{Content, Mask, Message};
use super::order::InOrder;
use super::provider::{CallFault, ModelConnection, Question};
use super::settings::{Model, Rung};
use super::subset::Bounds;
use super::{CallRecord, Models, OfferedModel, Planner, prompt};
use crate::contract::{Capability, Contract, Failure, ModelTurn};
use crate::engine::runner::{judge_file, live::Live};
use crate::value::{self, Schema};
use crate::workflow::run::Edition;
use crate::{Code, Error, Result};

/// The first request, and two more with the objections.
const ASKS_MAX: usize = 3;

/// A started job whose capability has a `prompt`.
pub(crate) struct ModelJob<'a> {
    pub contract: &'a Contract,
    pub capability: &'a Capability,
    /// The contract's inputs, with each file's path as it is in `folder`.
    pub inputs: &'a Map<String, Value>,
    pub folder: &'a Path,
    /// Set if the output is a plan.
    pub planner: Option<&'a Planner>,
    pub edition: Edition,
    /// The folder of the host settings.
    pub home: &'a Path,
    /// When the step's timeout ends the job.
    pub deadline: Instant,
    pub mask: Mask<'a>,
    pub live: &'a Live,
}

/// The text that a job's model is first sent. `inputs` have each file's path as it is in `folder`.
pub(crate) fn first_prompt(
    contract: &Contract,
    capability: &Capability,
    inputs: &Map<String, Value>,
    folder: &Path,
) -> Result<String> {
    let about_tools = contract.settings.contains_key(ModelTurn::SETTING).then_some("");
    Ok(whole_prompt(contract, capability, inputs, folder, about_tools)?.text())
}

/// The template filled in, and then the form that the reply and its files must have. A step with tools has
/// `about_tools`, which goes between the two.
pub(super) fn whole_prompt(
    contract: &Contract,
    capability: &Capability,
    inputs: &Map<String, Value>,
    folder: &Path,
    about_tools: Option<&str>,
) -> Result<Content> {
    let template = capability.prompt.as_deref().unwrap_or_default();
    let (mut prompt, media) = prompt::render(template, inputs, capability.input.as_ref(), folder)?;
    if let Some(about_tools) = about_tools.filter(|text| !text.is_empty()) {
        prompt += &format!("\n\n{about_tools}");
    }
    let paths = output_paths(contract);
    if let Some(instructions) = Form::new(capability.output.as_ref(), &paths).instructions() {
        if about_tools.is_some() {
            prompt += "\n\nCall the tools that you need first. What follows is about your last reply, which calls none.";
        }
        prompt += &format!("\n\n{instructions}");
    }
    for (path, schema) in schemas_by_path(capability, &paths) {
        let is_yaml = path.ends_with(".yaml") || path.ends_with(".yml");
        let format = if is_yaml { "YAML" } else { "JSON" };
        let schema = InOrder(schema.source());
        prompt += &format!("\n\nThe file `{path}` must hold {format} that fits this JSON Schema:\n{schema}");
    }
    Ok(Content::with_media(&prompt, media))
}

/// The schemas of the files whose `paths` are given by name.
fn schemas_by_path<'a>(
    capability: &'a Capability,
    paths: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = (&'a String, &'a Schema)> {
    capability.file_schemas.iter().filter_map(|(name, schema)| Some((paths.get(name)?, schema)))
}

impl Models {
    /// Has one model do the job.
    pub(super) async fn ask_one(
        &self,
        Candidate { name, offer, model }: &Candidate<'_>,
        has_fallback: bool,
        job: &ModelJob<'_>,
        conversation: &mut Conversation,
        record: &mut CallRecord,
    ) -> Result<Answer, CallFault> {
        let ModelJob { contract, capability, .. } = job;
        let paths = output_paths(contract);
        let form = Form::new(capability.output.as_ref(), &paths);

        record.model = Some((name.clone(), model.clone()));
        let job_env = [
            ("JOBLEDGER_JOB", contract.job_id.to_string()),
            ("JOBLEDGER_MODEL", model.id.clone().unwrap_or_else(|| name.clone())),
        ];
        let caller = ModelCaller {
            connection: ModelConnection {
                name,
                model,
                clients: &self.0.clients,
                home: job.home,
                live: job.live,
            },
            pacer: &offer.pacer,
            refuses_max_tokens: &offer.refuses_max_tokens,
            retry: capability.retry.as_ref(),
            is_replying: watch::Sender::new(false),
        };
        let mut question = Question {
            conversation,
            schema: None,
            bounded_schema: None,
            avoids_max_tokens: offer.refuses_max_tokens.load(Relaxed),
            avoids_state: false,
            is_correcting: false,
            job_env: &job_env,
        };
        if model.send_schema != Some(false) {
            question.schema = form.enforceable(Bounds::Dropped);
            question.bounded_schema = form.enforceable(Bounds::Kept);
        }
        tokio::select! {
            biased;
            answer = converse(&caller, question, &form, job, record) => answer,
            fault = half_time(job.deadline, caller.is_replying.subscribe()), if has_fallback => Err(fault),
        }
    }

    /// The model that the contract names, or else the first of the default lineup.
    pub(super) fn chosen(&self, contract: &Contract) -> Result<(String, &OfferedModel, Model), Failure> {
        self.pinned(contract).map_err(|error| Failure {
            message: format!("{error}; {}", error.hint()),
            machinery: true,
            ..Failure::default()
        })
    }

    fn pinned(&self, contract: &Contract) -> Result<(String, &OfferedModel, Model)> {
        let rung = match contract.settings.get("model") {
            Some(pinned) => pinned.clone(),
            None => self
                .ladders(None)?
                .models
                .into_iter()
                .next()
                .ok_or_else(|| self.unknown_lineup(super::DEFAULT))?,
        };
        let rung: Rung = value::from_value(&rung).map_err(|error| error.within("/settings/model"))?;
        let name = rung.name.clone();
        let offer = self.offer(&rung.name)?;
        Ok((name, offer, offer.model.pinned(rung)?))
    }
}

/// Ends once half of the time until `deadline` has passed and no reply is arriving. A server that hangs would
/// otherwise use up the time that its fallback needs.
async fn half_time(deadline: Instant, mut is_replying: watch::Receiver<bool>) -> CallFault {
    let now = Instant::now();
    sleep_until(now + deadline.saturating_duration_since(now) / 2).await;
    _ = is_replying.wait_for(|is_replying| !is_replying).await;
    CallFault::Permanent("it gave no reply in half of the time that the step had left".into())
}

async fn converse(
    caller: &ModelCaller<'_>,
    mut question: Question<'_>,
    form: &Form<'_>,
    job: &ModelJob<'_>,
    record: &mut CallRecord,
) -> Result<Answer, CallFault> {
    let mut objection = Error::new(Code::ModelFailed, "");
    for _ in 0..ASKS_MAX {
        let reply = match caller.call(&mut question, record).await {
            Ok(reply) => reply,
            Err(CallFault::Malformed(message)) => {
                objection = Error::new(Code::ModelFailed, message);
                continue;
            }
            Err(fault) => return Err(fault),
        };
        if !reply.calls.is_empty() {
            let message = Message::Assistant(reply).masked(job.mask);
            let calls = message.reply().map(|reply| reply.calls.clone()).unwrap_or_default();
            question.conversation.push(message);
            return Ok(Answer { calls, ..Answer::default() });
        }
        objection = match judge(&reply.text, form, job) {
            Ok(answer) => return Ok(answer),
            Err(objection) => objection,
        };
        record.object(&objection);
        let again = format!("That reply cannot be used: {objection}\nSend the whole reply again, corrected.");
        // Providers refuse an empty message. A model that has nothing to add to a result is told that it must.
        let is_empty = reply.text.trim().is_empty();
        if !is_empty {
            question.conversation.push(Message::Assistant(reply).masked(job.mask));
            question.is_correcting = true;
        }
        if !is_empty || question.conversation.turn.is_some() {
            question.conversation.push(Message::user(again).masked(job.mask));
        }
    }
    Err(CallFault::Unusable(format!("no usable reply in {ASKS_MAX} tries: {objection}")))
}

/// The answer in a whole reply, or the objection that the model is asked again with.
fn judge(mut reply: &str, form: &Form<'_>, job: &ModelJob<'_>) -> Result<Answer> {
    // As with a command's output, a final line ending would make `output.text == "yes"` false.
    if matches!(form, Form::Text) && job.edition > Edition::First {
        reply = reply.trim_end_matches(['\r', '\n']);
    }
    let answer = form.read(reply)?;
    for (path, schema) in schemas_by_path(job.capability, &output_paths(job.contract)) {
        if let Some(text) = answer.files.get(path) {
            judge_file(path, text.as_bytes(), schema)?;
        }
    }
    if let Some(planner) = job.planner {
        planner.check(answer.output.as_ref().unwrap_or(&Value::Null))?;
    }
    Ok(answer)
}

fn output_paths(contract: &Contract) -> BTreeMap<String, String> {
    let path = |(name, file): (&String, &Value)| Some((name.clone(), file["path"].as_str()?.to_owned()));
    contract.outputs.iter().filter_map(path).collect()
}

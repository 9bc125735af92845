//! One model job: ask, judge the reply, and ask again while only its form is wrong.

use std::sync::Arc;
use std::{collections::BTreeMap, path::Path, sync::atomic::Ordering::Relaxed};

use serde_json::{Map, Value};

use super::call::ModelCaller;
use super::form::{Answer, Form};
use super::order::InOrder;
use super::provider::{CallFault, Message, ModelConnection, Question};
use super::settings::{Model, Rung};
use super::subset::Bounds;
use super::{CallRecord, Models, OfferedModel, Planner, prompt};
use crate::contract::{Capability, Contract, Failure};
use crate::engine::runner::{judge_file, offload};
use crate::value::{self, Schema};
use crate::workflow::run::Edition;
use crate::{Code, Error, Result};

/// The first request, and two more with the objections.
const ASKS_MAX: usize = 3;

/// A started job whose capability has a `prompt`.
pub(crate) struct ModelJob<'a> {
    pub contract: &'a Contract,
    pub capability: &'a Arc<Capability>,
    /// The contract's inputs, with each file's path as it is in `folder`.
    pub inputs: &'a Map<String, Value>,
    pub folder: &'a Path,
    /// Set if the output is a plan.
    pub planner: Option<&'a Planner>,
    pub edition: Edition,
    /// The folder of the host settings.
    pub home: &'a Path,
}

impl ModelJob<'_> {
    /// Fills in the template on a job thread, since that reads the input files.
    async fn render_prompt(&self) -> Result<String, Failure> {
        let capability = self.capability.clone();
        let inputs = self.inputs.clone();
        let folder = self.folder.to_owned();
        let paths = output_paths(self.contract);
        let rendering = offload(move || whole_prompt(&capability, &paths, &inputs, &folder));
        rendering.await?.map_err(|error| Failure { message: error.to_string(), ..Failure::default() })
    }
}

/// What a job's model is first sent. `inputs` have each file's path as it is in `folder`.
pub(crate) fn first_prompt(
    contract: &Contract,
    capability: &Capability,
    inputs: &Map<String, Value>,
    folder: &Path,
) -> Result<String> {
    whole_prompt(capability, &output_paths(contract), inputs, folder)
}

/// The template filled in, and then the form that the reply and its files at `paths` must have.
fn whole_prompt(
    capability: &Capability,
    paths: &BTreeMap<String, String>,
    inputs: &Map<String, Value>,
    folder: &Path,
) -> Result<String> {
    let template = capability.prompt.as_deref().unwrap_or_default();
    let mut prompt = prompt::render(template, inputs, capability.input.as_ref(), folder)?;
    if let Some(instructions) = Form::new(capability.output.as_ref(), paths).instructions() {
        prompt += &format!("\n\n{instructions}");
    }
    for (path, schema) in schemas_by_path(capability, paths) {
        let is_yaml = path.ends_with(".yaml") || path.ends_with(".yml");
        let format = if is_yaml { "YAML" } else { "JSON" };
        let schema = InOrder(schema.source());
        prompt += &format!("\n\nThe file `{path}` must hold {format} that fits this JSON Schema:\n{schema}");
    }
    Ok(prompt)
}

/// The schemas of the files whose `paths` are given by name.
fn schemas_by_path<'a>(
    capability: &'a Capability,
    paths: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = (&'a String, &'a Schema)> {
    capability.file_schemas.iter().filter_map(|(name, schema)| Some((paths.get(name)?, schema)))
}

impl Models {
    /// Does the job. Dropping the future ends the call, and leaves what was spent in `record`.
    pub(crate) async fn ask(&self, job: &ModelJob<'_>, record: &mut CallRecord) -> Result<Answer, Failure> {
        let ModelJob { contract, capability, .. } = job;
        let (name, offer, model) = self.chosen(contract).map_err(|error| Failure {
            message: format!("{error}; {}", error.hint()),
            machinery: true,
            ..Failure::default()
        })?;
        let prompt = job.render_prompt().await?;
        let paths = output_paths(contract);
        let form = Form::new(capability.output.as_ref(), &paths);

        record.model = Some((name.clone(), model.clone()));
        let job_env = [
            ("JOBLEDGER_JOB", contract.job_id.to_string()),
            ("JOBLEDGER_MODEL", model.id.clone().unwrap_or_else(|| name.clone())),
        ];
        let caller = ModelCaller {
            connection: ModelConnection { model: &model, clients: &self.0.clients, home: job.home },
            pacer: &offer.pacer,
            refuses_max_tokens: &offer.refuses_max_tokens,
            retry: capability.retry.as_ref(),
        };
        let mut question = Question {
            messages: vec![Message::User(prompt)],
            schema: None,
            bounded_schema: None,
            avoids_max_tokens: offer.refuses_max_tokens.load(Relaxed),
            job_env: &job_env,
        };
        if model.send_schema != Some(false) {
            question.schema = form.enforceable(Bounds::Dropped);
            question.bounded_schema = form.enforceable(Bounds::Kept);
        }
        converse(&caller, question, &form, job, record).await.map_err(|fault| Failure {
            message: format!("model {name}: {}", fault.message()),
            machinery: !matches!(fault, CallFault::Unusable(_) | CallFault::Malformed(_)),
            ..Failure::default()
        })
    }

    /// The model that the contract names, or else the first of the default lineup.
    fn chosen(&self, contract: &Contract) -> Result<(String, &OfferedModel, Model)> {
        let rung = match contract.settings.get("model") {
            Some(pinned) => pinned.clone(),
            None => self.ladders(None)?.models.swap_remove(0),
        };
        let rung: Rung = value::from_value(&rung).map_err(|error| error.within("/settings/model"))?;
        let name = rung.name.clone();
        let offer = self.offer(&rung.name)?;
        Ok((name, offer, offer.model.pinned(rung)?))
    }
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
        objection = match judge(&reply, form, job) {
            Ok(answer) => return Ok(answer),
            Err(objection) => objection,
        };
        record.object(&objection);
        // Providers refuse a conversation that holds an empty turn.
        if !reply.trim().is_empty() {
            let again =
                format!("That reply cannot be used: {objection}\nSend the whole reply again, corrected.");
            question.messages.extend([Message::Assistant(reply), Message::User(again)]);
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

//! Which models a job asks, and in what order, when the machinery of one fails.

use std::collections::BTreeMap;

use super::ask::ModelJob;
use super::conversation::Conversation;
use super::provider::CallFault;
use super::record::RequestRecord;
use super::settings::{Model, bad};
use super::{Answer, CallRecord, Models, OfferedModel};
use crate::contract::Failure;
use crate::workflow::run::Spend;
use crate::{Code, Error, Result};

/// A model that a job may ask.
pub(super) struct Candidate<'a> {
    pub name: String,
    pub offer: &'a OfferedModel,
    /// The offer's settings, but for what the run has pinned.
    pub model: Model,
}

impl Models {
    /// Does the job: asks its model and then, for as long as the machinery fails, each fallback.
    ///
    /// A reply that calls tools ends `conversation`. Dropping the future ends the call, and leaves what was
    /// spent in `record`.
    pub(crate) async fn ask(
        &self,
        job: &ModelJob<'_>,
        conversation: &mut Conversation,
        record: &mut CallRecord,
    ) -> Result<Answer, Failure> {
        let candidates = self.candidates(job, conversation, record)?;
        let mut causes = Vec::new();
        let mut machinery = false;
        for (index, candidate) in candidates.iter().enumerate() {
            let has_fallback = index + 1 < candidates.len();
            let fault = match self.ask_one(candidate, has_fallback, job, conversation, record).await {
                Ok(answer) => return Ok(answer),
                Err(fault) => fault,
            };
            causes.push(format!("model {}: {}", candidate.name, fault.message()));
            match fault {
                CallFault::Unusable(_) | CallFault::Malformed(_) => {
                    machinery = false;
                    break;
                }
                // The step's own turns have filled the context, so taking this one again would not help.
                CallFault::ContextFull(_) if conversation.turn.is_some() => {}
                CallFault::ContextFull(_)
                | CallFault::Transient { .. }
                | CallFault::Permanent(_)
                | CallFault::BadRequest { .. } => machinery = true,
            }
            if has_fallback {
                record.fall_back(&candidate.name, Some(fault.message()));
            }
        }
        Err(Failure { message: causes.join("; then its fallback, "), machinery, ..Failure::default() })
    }

    /// What the prompt of the job's first request is taken to cost.
    pub(crate) fn estimate(&self, job: &ModelJob<'_>, conversation: &Conversation) -> Result<Spend, Failure> {
        let mut record = CallRecord::default();
        let Candidate { name, model, .. } = self.candidates(job, conversation, &mut record)?.swap_remove(0);
        record.requests.push(RequestRecord {
            model: name,
            price: model.price,
            sent_bytes: conversation.bytes(),
            is_open: true,
            ..RequestRecord::default()
        });
        Ok(record.spend())
    }

    /// The job's model and its fallbacks. A conversation stays with the one that gave its last reply, which has
    /// it cached and can read its own reasoning. So an outage's retries are waited out once, and not in each turn.
    fn candidates(
        &self,
        job: &ModelJob<'_>,
        conversation: &Conversation,
        record: &mut CallRecord,
    ) -> Result<Vec<Candidate<'_>>, Failure> {
        let (name, offer, model) = self.chosen(job.contract)?;
        let fallbacks = self.fallbacks(&name).map(|(name, offer)| Candidate {
            name: name.to_owned(),
            offer,
            model: offer.model.clone(),
        });
        let mut candidates: Vec<_> = fallbacks.collect();
        candidates.insert(0, Candidate { name, offer, model });

        let last_model = conversation.last_reply().map(|reply| &reply.model);
        let start = candidates.iter().position(|candidate| Some(&candidate.name) == last_model).unwrap_or(0);
        for passed_over in &candidates[..start] {
            record.fall_back(&passed_over.name, None);
        }
        candidates.rotate_left(start);
        Ok(candidates)
    }

    /// The fallback of the model `name`, then that one's, and so on. [`check`] has ruled out a cycle.
    pub(super) fn fallbacks(&self, name: &str) -> impl Iterator<Item = (&str, &OfferedModel)> + use<'_> {
        let offers = &self.0.offers;
        let after = move |offer: &OfferedModel| {
            let (name, next) = offers.get_key_value(offer.model.fallback.as_ref()?)?;
            Some((name.as_str(), next.as_ref()))
        };
        let first = offers.get(name).and_then(|offer| after(offer));
        std::iter::successors(first, move |(_, offer)| after(offer))
    }
}

/// Refuses a model whose fallbacks lead to an unknown model, or in a circle.
pub(super) fn check(name: &str, models: &BTreeMap<String, Model>) -> Result<()> {
    let mut chain = vec![name];
    let mut model = &models[name];
    while let Some(next) = &model.fallback {
        let is_repeated = chain.contains(&next.as_str());
        chain.push(next);
        if is_repeated {
            return Err(bad(format!("the fallbacks go in a circle: {}", chain.join(", ")))
                .with_hint("take `fallback` off the model that is to be tried last"));
        }
        model = models.get(next).ok_or_else(|| {
            Error::new(Code::UnknownModel, format!("the host has no model `{next}` to fall back to"))
                .suggest(next, models.keys())
        })?;
    }
    Ok(())
}

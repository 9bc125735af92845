//! Notices a server that has silently dropped part of a prompt, as Ollama does beyond its context size.
//!
//! Such a server reports the tokens that it kept. The count is compared with a figure that
//! tokenizers do not go below, since an average would accuse those that pack a text well.

use std::sync::LazyLock;

use regex::Regex;

use super::{CallFault, PartialReply};
use crate::engine::model::conversation::Conversation;

/// No context is smaller than this, so a shorter prompt is never cut.
const CUT_TOKENS_MIN: usize = 512;

/// The pieces that tokenizers split a text into before they look up tokens: a word with the sign before it,
/// up to three digits, or a row of signs. A word ends after 16 letters, or after 4 in Chinese and Japanese.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let unspaced = r"[\p{Han}\p{Hiragana}\p{Katakana}]";
    let letter = format!(r"[\p{{L}}\p{{M}}--{unspaced}]");
    let sign = r"[^\s\p{L}\p{M}\p{N}]";
    let pattern = format!(r"{sign}?(?:{unspaced}{{1,4}}|{letter}{{1,16}})|[0-9]{{1,3}}|{sign}+");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Refuses a reply whose server counted far fewer tokens than the conversation has.
pub(super) fn check(conversation: &mut Conversation, partial: &PartialReply) -> Result<(), CallFault> {
    let reported = partial.usage.prompt();
    // No piece is shorter than a byte, which spares a short prompt the counting.
    if reported == 0 || !partial.is_counted || conversation.bytes() < CUT_TOKENS_MIN {
        return Ok(());
    }
    let least = conversation.fewest_tokens();
    if least < CUT_TOKENS_MIN || reported >= least as u64 {
        return Ok(());
    }
    Err(CallFault::Permanent(format!(
        "the server read {reported} tokens of a prompt that has at least {least}, so it has cut the prompt; \
         raise its context size (for Ollama, OLLAMA_CONTEXT_LENGTH)"
    )))
}

/// A quarter is taken off for tokenizers that join pieces.
pub(in crate::engine::model) fn fewest_tokens(text: &str) -> usize {
    PIECE.find_iter(text).count() * 3 / 4
}

//! Which characters draw nothing, and where ordinary writing needs one all the same.

use icu_properties::props::{
    BinaryProperty, CanonicalCombiningClass, DefaultIgnorableCodePoint, Emoji, Ideographic, VariationSelector,
};
use icu_properties::{CodePointMapData, CodePointSetData};

/// The space of Japanese, which is plainly wider than ours.
pub(crate) const WIDE_SPACE: char = '\u{3000}';
/// The flags of England, Scotland and Wales, which are the only use that tag characters have.
pub(super) const TAGGED_FLAGS: [&str; 3] = [
    "🏴\u{e0067}\u{e0062}\u{e0065}\u{e006e}\u{e0067}\u{e007f}",
    "🏴\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}",
    "🏴\u{e0067}\u{e0062}\u{e0077}\u{e006c}\u{e0073}\u{e007f}",
];
const NON_JOINER: char = '\u{200c}';
const JOINER: char = '\u{200d}';
const AS_TEXT: char = '\u{fe0e}';
const AS_EMOJI: char = '\u{fe0f}';
const KEYCAP: char = '\u{20e3}';

/// Whether Unicode says that a character draws nothing of its own.
pub(crate) fn is_ignorable(c: char) -> bool {
    has::<DefaultIgnorableCodePoint>(c)
}

/// Whether `c` draws nothing, and does not change how the text on either side of it is drawn.
pub(crate) fn is_hidden(before: &str, c: char, after: &str) -> bool {
    is_ignorable(c) && !shapes_neighbours(before, c, after)
}

/// Whether a character is a kanji or the like.
pub(crate) fn is_ideograph(c: char) -> bool {
    has::<Ideographic>(c)
}

fn shapes_neighbours(before: &str, c: char, after: &str) -> bool {
    let Some(previous) = before.chars().next_back() else { return false };
    let next = after.chars().next().unwrap_or(' ');
    match c {
        AS_EMOJI if next == KEYCAP => matches!(previous, '0'..='9' | '#' | '*'),
        AS_TEXT | AS_EMOJI => is_emoji(previous),
        JOINER if is_emoji(next) => before.strip_suffix(AS_EMOJI).unwrap_or(before).ends_with(is_emoji),
        // After a virama, a joiner chooses the form of a word's last letter too.
        JOINER | NON_JOINER => is_joined_script(previous) && (is_joined_script(next) || is_virama(previous)),
        _ if has::<VariationSelector>(c) => is_ideograph(previous),
        _ => is_within_flag(before, c, after),
    }
}

fn is_within_flag(before: &str, tag: char, after: &str) -> bool {
    TAGGED_FLAGS.iter().any(|flag| {
        let mut places = flag.match_indices(tag);
        places.any(|(at, _)| before.ends_with(&flag[..at]) && after.starts_with(&flag[at + tag.len_utf8()..]))
    })
}

/// Unicode counts digits as emoji too, for the sake of keycaps.
fn is_emoji(c: char) -> bool {
    !c.is_ascii() && has::<Emoji>(c)
}

/// From Arabic to Sinhala: the scripts whose spelling needs joiners.
fn is_joined_script(c: char) -> bool {
    matches!(c, '\u{620}'..='\u{dff}')
}

fn is_virama(c: char) -> bool {
    CodePointMapData::<CanonicalCombiningClass>::new().get(c) == CanonicalCombiningClass::Virama
}

fn has<P: BinaryProperty>(c: char) -> bool {
    CodePointSetData::new::<P>().contains(c)
}

//! The Python dictionary in a `.npy` header, as Python 2 or 3 wrote it. It is read in one pass.

/// Records nest, but not this deep.
const MOST_NESTING: usize = 32;

/// A value with the text that it was read from.
pub struct Literal<'a> {
    pub text: &'a str,
    pub value: Value<'a>,
}

pub enum Value<'a> {
    /// What stands between the quotes, with its escapes.
    String(&'a str),
    /// A number, or a name such as `True`.
    Word(&'a str),
    /// The items of a tuple or a list, or the keys and the values of a dictionary in turn.
    Items(Vec<Literal<'a>>),
}

/// Reads the value at the start of `rest`, and moves past it.
pub fn parse<'a>(rest: &mut &'a str, depth: usize) -> Result<Literal<'a>, String> {
    let start = rest.trim_start();
    let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || "+-._".contains(letter);
    let (word, after) = start.split_at(start.find(|c| !is_in_word(c)).unwrap_or(start.len()));
    *rest = after;
    let value = match (word, after.chars().next()) {
        ("" | "u" | "U" | "b" | "B", Some(quote @ ('\'' | '"'))) => parse_string(rest, quote)?,
        ("", Some('(')) => parse_items(rest, ')', depth)?,
        ("", Some('[')) => parse_items(rest, ']', depth)?,
        ("", Some('{')) => parse_items(rest, '}', depth)?,
        ("", _) => return Err(unexpected(rest)),
        _ => Value::Word(word),
    };
    Ok(Literal { text: &start[..start.len() - rest.len()], value })
}

fn parse_string<'a>(rest: &mut &'a str, quote: char) -> Result<Value<'a>, String> {
    let (inside, mut is_escaped) = (&rest[1..], false);
    let is_end = |letter| {
        let is_end = letter == quote && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        is_end
    };
    let len = inside.find(is_end).ok_or("a string in its header does not end")?;
    *rest = &inside[len + 1..];
    Ok(Value::String(&inside[..len]))
}

fn parse_items<'a>(rest: &mut &'a str, close: char, depth: usize) -> Result<Value<'a>, String> {
    if depth == MOST_NESTING {
        return Err(format!("its header is nested over {MOST_NESTING} deep"));
    }
    let mut items = Vec::new();
    *rest = &rest[1..];
    while !skip(rest, close) {
        items.push(parse(rest, depth + 1)?);
        let is_key = close == '}' && items.len() % 2 == 1;
        let has_separator = skip(rest, if is_key { ':' } else { ',' });
        if !has_separator && (is_key || !rest.starts_with(close)) {
            return Err(unexpected(rest));
        }
    }
    Ok(Value::Items(items))
}

/// Moves past blanks, and then past `mark` if that is next.
fn skip(rest: &mut &str, mark: char) -> bool {
    *rest = rest.trim_start();
    rest.strip_prefix(mark).map(|after| *rest = after).is_some()
}

fn unexpected(rest: &str) -> String {
    match rest.trim().chars().take(20).collect::<String>() {
        next if next.is_empty() => "its header ends too soon".into(),
        next => format!("its header makes no sense from {next:?} on"),
    }
}

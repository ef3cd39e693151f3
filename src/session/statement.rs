//! From SQL text to statements.

use datafusion::sql::sqlparser::ast::{self, DescribeAlias};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use super::Query;
use super::invocation::Invocation;
use crate::error::{Error, Result, err};

const MAX_TEXT_BYTES: usize = 4 << 20;
/// Each word or operator can nest an expression one level deeper, and planning recurses. Lists of literals are free.
const MAX_WORDS: usize = 4_000;

#[derive(Debug, Clone)]
pub enum Statement {
    Query(Query),
    Call(Box<Invocation>),
    /// No value means the default.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    ResetAll(&'static str),
    Show(String),
    Begin,
    End {
        rollback: bool,
    },
    /// What drivers send, and what has no meaning here.
    Ignored(&'static str),
}

impl Statement {
    /// A call becomes its EXPLAIN. Every other statement changes no table, and stays as it is.
    pub fn explained(self) -> Self {
        match self {
            Self::Call(invocation) => Self::Call(Box::new(invocation.explained())),
            other => other,
        }
    }
}

/// One statement of a script, not yet parsed.
pub struct Unparsed(Vec<TokenWithSpan>);

pub fn split(script: &str) -> Result<Vec<Unparsed>> {
    if script.len() > MAX_TEXT_BYTES {
        return Err(err!(Limit, "the SQL text has {} bytes, and the limit is {MAX_TEXT_BYTES}", script.len()));
    }
    let mut tokens = Tokenizer::new(&GenericDialect, script.trim_start_matches('\u{feff}')).tokenize_with_location()?;
    // The tokenizer ends a comment only at a line feed, so it would swallow the statements after this one.
    let swallows = |token: &Token| matches!(token, Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) if comment.trim_end().contains('\r'));
    if tokens.iter().any(|token| swallows(&token.token)) {
        return Err(err!(Syntax, "a comment ends with a carriage return and no line feed")
            .hint("Save the script with LF or CRLF line ends."));
    }
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let statements = tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty());
    Ok(statements.map(|tokens| Unparsed(tokens.to_vec())).collect())
}

fn syntax(error: ParserError) -> Error {
    match error {
        ParserError::RecursionLimitExceeded => err!(Limit, "the statement is nested too deeply"),
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
            err!(Syntax, "syntax error: {message}")
        }
    }
}

impl Unparsed {
    pub fn line(&self) -> u64 {
        self.0.first().map_or(0, |token| token.span.start.line)
    }

    pub fn parse(self) -> Result<Statement> {
        let is_free = |token: &Token| {
            matches!(token, Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_))
        };
        if self.0.iter().filter(|token| !is_free(&token.token)).count() > MAX_WORDS {
            return Err(err!(Limit, "the statement has more than {MAX_WORDS} words and operators"));
        }
        if let Some(statement) = self.session_command()? {
            return Ok(statement);
        }
        let first = self.0.first().map(|token| token.to_string().to_uppercase()).unwrap_or_default();
        let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(self.0);
        let statement = parser.parse_statement().map_err(syntax)?;
        if parser.peek_token() != Token::EOF {
            return parser.expected("the end of the statement", parser.peek_token()).map_err(syntax);
        }
        let (inner, explain) = match &statement {
            ast::Statement::Explain { describe_alias: DescribeAlias::Explain, statement, analyze, options, .. } => {
                (&**statement, Some(*analyze || options.is_some()))
            }
            other => (other, None),
        };
        let invocation = match inner {
            ast::Statement::Call(function) => Some(Invocation::of_call(function)?),
            ast::Statement::Query(query) => Invocation::of_query(query)?,
            _ => {
                return Err(err!(Unsupported, "this {first} statement is not supported")
                    .hint("Icewright runs CALL, SELECT, EXPLAIN, SET and SHOW."));
            }
        };
        match (invocation, explain) {
            (None, _) => Ok(Statement::Query(Box::new(statement))),
            (Some(_), Some(true)) => Err(err!(Unsupported, "EXPLAIN of a procedure takes no options")),
            (Some(invocation), Some(false)) => Ok(Statement::Call(Box::new(invocation.explained()))),
            (Some(invocation), None) => Ok(Statement::Call(Box::new(invocation))),
        }
    }

    /// Settings and transactions. Their values are free text, which the SQL parser would read as expressions.
    fn session_command(&self) -> Result<Option<Statement>> {
        let text = |token: &TokenWithSpan| match &token.token {
            Token::Word(word) => word.value.clone(),
            Token::SingleQuotedString(text) => text.clone(),
            other => other.to_string(),
        };
        let texts: Vec<String> = self.0.iter().map(text).collect();
        let words: Vec<String> = texts.iter().map(|text| text.to_lowercase()).collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let name = |words: &[&str]| match words {
            ["transaction", "isolation", "level"] => "transaction_isolation".to_owned(),
            words => words.concat(),
        };
        Ok(Some(match words[..] {
            ["begin", ..] | ["start", "transaction", ..] => Statement::Begin,
            [verb @ ("commit" | "end" | "rollback" | "abort")]
            | [verb @ ("commit" | "end" | "rollback" | "abort"), "work" | "transaction"] => {
                Statement::End { rollback: matches!(verb, "rollback" | "abort") }
            }
            ["deallocate", _, ..] => Statement::Ignored("DEALLOCATE"),
            ["set", "transaction", ..] | ["set", "session", "characteristics", ..] => Statement::Ignored("SET"),
            ["reset", "all"] => Statement::ResetAll("RESET"),
            ["discard", "all"] => Statement::ResetAll("DISCARD ALL"),
            ["reset", _, ..] => Statement::Set { name: name(&words[1..]), value: None, local: false },
            ["show", _, ..] => Statement::Show(name(&words[1..])),
            ["set", scope, ..] => {
                let start = if matches!(scope, "session" | "local") { 2 } else { 1 };
                let (name_end, value_start) =
                    match (&words[start..], words.iter().position(|word| matches!(*word, "=" | "to"))) {
                        (_, Some(sign)) if sign > start => (sign, sign + 1),
                        (["time", "zone", ..], _) => (start + 2, start + 2),
                        _ => return Err(err!(Syntax, "syntax error: write SET name = value")),
                    };
                let value = match &words[value_start..] {
                    [] => return Err(err!(Syntax, "syntax error: SET has no value")),
                    ["default" | "local"] => None,
                    _ => Some(texts[value_start..].concat()),
                };
                Statement::Set { name: name(&words[start..name_end]), value, local: scope == "local" }
            }
            _ => return Ok(None),
        }))
    }
}

//! Spellings that the parser lacks, turned into ones that it has.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{is_word, parser};
use crate::error::Result;

/// `t VERSION AS OF x` becomes `t("version as of" => x)`.
pub const AS_OF_VERSION: &str = "version as of";
pub const AS_OF_TIMESTAMP: &str = "timestamp as of";

pub fn simplify(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    // From the end, so that a clause inside another one's expression is already done.
    for at in (0..tokens.len()).rev() {
        let ahead: Vec<&Token> = tokens[at..].iter().take(6).map(|token| &token.token).collect();
        match ahead[..] {
            [operator, Token::LParen, schema, Token::Period, _, Token::RParen]
                if is_word(operator, "operator") && is_word(schema, "pg_catalog") =>
            {
                let bare = tokens[at + 4].clone();
                tokens.splice(at..at + 6, [bare]);
            }
            [kind, first, second, ..] if is_word(first, "as") && is_word(second, "of") => {
                let argument = match ["version", "system_version", "timestamp", "system_time"]
                    .iter()
                    .position(|word| is_word(kind, word))
                {
                    Some(0 | 1) => AS_OF_VERSION,
                    Some(_) => AS_OF_TIMESTAMP,
                    None => continue,
                };
                let mut value = parser(&tokens[at + 3..]);
                value.parse_expr()?;
                tokens.insert((at + 3 + value.index()).min(tokens.len()), TokenWithSpan::wrap(Token::RParen));
                let opening =
                    [Token::LParen, Token::make_word(argument, Some('"')), Token::RArrow].map(TokenWithSpan::wrap);
                let start = at - usize::from(at > 0 && is_word(&tokens[at - 1].token, "for"));
                tokens.splice(start..at + 3, opening);
            }
            _ => {}
        }
    }
    Ok(tokens)
}

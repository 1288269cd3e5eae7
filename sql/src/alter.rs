//! `ALTER TABLE`.

use sqlparser::ast::{ColumnDef, DataType, Expr, Ident, ObjectName, TableConstraint};
use sqlparser::parser::{IsOptional, Parser, ParserError};

use crate::statement::settings;
use crate::{Setting, take};

/// `[EXPLAIN] ALTER TABLE [IF EXISTS] table alteration, …`.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields are the parts of the syntax")]
pub struct Alter {
    pub explain: bool,
    pub if_exists: bool,
    pub table: ObjectName,
    pub alterations: Vec<Alteration>,
}

/// One thing that `ALTER TABLE` does.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields are the parts of the syntax")]
pub enum Alteration {
    AddColumn {
        if_not_exists: bool,
        column: ColumnDef,
    },
    DropColumn {
        if_exists: bool,
        column: Ident,
        cascade: bool,
    },
    RenameColumn {
        column: Ident,
        to: Ident,
    },
    SetType {
        column: Ident,
        data_type: DataType,
        using: Option<Expr>,
    },
    /// `None` drops it.
    SetDefault {
        column: Ident,
        default: Option<Expr>,
    },
    SetNotNull {
        column: Ident,
        is_required: bool,
    },
    AddConstraint(TableConstraint),
    DropConstraint {
        if_exists: bool,
        name: Ident,
    },
    RenameTable(ObjectName),
    SetOptions(Vec<Setting>),
    ResetOptions(Vec<Ident>),
}

impl Alter {
    pub(crate) fn parse(parser: &mut Parser) -> Result<Option<Self>, ParserError> {
        let explain = take(parser, "explain alter table");
        if !explain && !take(parser, "alter table") {
            return Ok(None);
        }
        Ok(Some(Self {
            explain,
            if_exists: take(parser, "if exists"),
            table: parser.parse_object_name(false)?,
            alterations: parser.parse_comma_separated(Alteration::parse)?,
        }))
    }
}

impl Alteration {
    fn parse(parser: &mut Parser) -> Result<Self, ParserError> {
        Ok(if take(parser, "add") {
            match parser.parse_optional_table_constraint()? {
                Some(constraint) => Self::AddConstraint(constraint),
                None => {
                    take(parser, "column");
                    Self::AddColumn {
                        if_not_exists: take(parser, "if not exists"),
                        column: parser.parse_column_def()?,
                    }
                }
            }
        } else if take(parser, "drop constraint") {
            Self::DropConstraint {
                if_exists: take(parser, "if exists"),
                name: parser.parse_identifier()?,
            }
        } else if take(parser, "drop column") || take(parser, "drop") {
            Self::DropColumn {
                if_exists: take(parser, "if exists"),
                column: parser.parse_identifier()?,
                cascade: !take(parser, "restrict") && take(parser, "cascade"),
            }
        } else if take(parser, "rename to") {
            Self::RenameTable(parser.parse_object_name(false)?)
        } else if take(parser, "rename column") || take(parser, "rename") {
            let column = parser.parse_identifier()?;
            parser.expect_keyword(sqlparser::keywords::Keyword::TO)?;
            Self::RenameColumn {
                column,
                to: parser.parse_identifier()?,
            }
        } else if take(parser, "alter column") || take(parser, "alter") {
            Self::of_column(parser.parse_identifier()?, parser)?
        } else if take(parser, "set") {
            Self::SetOptions(settings(parser)?)
        } else if take(parser, "reset") {
            Self::ResetOptions(
                parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?,
            )
        } else {
            return parser.expected(
                "ADD, DROP, RENAME, ALTER, SET or RESET",
                parser.peek_token(),
            );
        })
    }

    fn of_column(column: Ident, parser: &mut Parser) -> Result<Self, ParserError> {
        Ok(
            if take(parser, "type") || take(parser, "set data type") || take(parser, "set type") {
                let data_type = parser.parse_data_type()?;
                Self::SetType {
                    column,
                    data_type,
                    using: take(parser, "using")
                        .then(|| parser.parse_expr())
                        .transpose()?,
                }
            } else if take(parser, "set default") {
                Self::SetDefault {
                    column,
                    default: Some(parser.parse_expr()?),
                }
            } else if take(parser, "drop default") {
                Self::SetDefault {
                    column,
                    default: None,
                }
            } else if take(parser, "set not null") {
                Self::SetNotNull {
                    column,
                    is_required: true,
                }
            } else if take(parser, "drop not null") {
                Self::SetNotNull {
                    column,
                    is_required: false,
                }
            } else {
                return parser.expected(
                    "TYPE, SET or DROP DEFAULT, or SET or DROP NOT NULL",
                    parser.peek_token(),
                );
            },
        )
    }
}

//! Join tokens, and the credentials that agents get for them.

use std::time::Duration;

use anyhow::Result;
use ledger::access::enrolment::{self, Denial, Holder};
use ledger::model::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wire::secret::Hash;

use super::timestamp::Stamp;
use super::{Store, audit};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct JoinToken {
    pub id: String,
    /// A glob of the names that it can enrol.
    pub names: String,
    pub made_at: Time,
    pub expires_at: Time,
}

type TokenRow = (i64, String, Stamp, Stamp);

fn token((id, names, Stamp(made_at), Stamp(expires_at)): TokenRow) -> JoinToken {
    JoinToken { id: format!("J-{id}"), names, made_at, expires_at }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Credential {
    /// `None` once it is revoked.
    pub hash: Option<Hash>,
    pub issued_at: Time,
}

const HOLDER: &str = "
    SELECT hash, revoked_at, CASE WHEN stopped AND heard_at > issued_at THEN NULL ELSE greatest(issued_at, heard_at) END
    FROM (SELECT $1::text AS name) AS asked LEFT JOIN credentials USING (name)
        LEFT JOIN sources ON sources.name = asked.name AND kind = 'host'";

const PUT: &str = "
    INSERT INTO credentials VALUES ($1, $2, $3, $4)
    ON CONFLICT (name) DO UPDATE SET hash = $2, issued_at = $3, revoked_at = $4, changed_at = now()";

impl Store {
    pub async fn add_join_token(&self, hash: Hash, names: &str, now: Time, expires_at: Time) -> Result<JoinToken> {
        let insert = "INSERT INTO join_tokens (hash, names, made_at, expires_at) VALUES ($1, $2, $3, $4)
                      RETURNING id, names, made_at, expires_at";
        let insert = sqlx::query_as(insert).bind(hash).bind(names).bind(Stamp(now)).bind(Stamp(expires_at));
        Ok(token(insert.fetch_one(&self.pool).await?))
    }

    /// The latest first.
    pub async fn join_tokens(&self, now: Time) -> Result<Vec<JoinToken>> {
        let select = sqlx::query_as(
            "SELECT id, names, made_at, expires_at FROM join_tokens WHERE expires_at > $1 ORDER BY id DESC",
        );
        Ok(select.bind(Stamp(now)).fetch_all(&self.pool).await?.into_iter().map(token).collect())
    }

    pub async fn end_join_token(&self, number: i64, now: Time) -> Result<Option<JoinToken>> {
        let update = "UPDATE join_tokens SET expires_at = least(expires_at, $2) WHERE id = $1 RETURNING id, names, made_at, expires_at";
        Ok(sqlx::query_as(update).bind(number).bind(Stamp(now)).fetch_optional(&self.pool).await?.map(token))
    }

    pub async fn credential(&self, host: &str) -> Result<Option<Credential>> {
        let select = sqlx::query_as("SELECT hash, issued_at FROM credentials WHERE name = $1").bind(host);
        Ok(select.fetch_optional(&self.pool).await?.map(|(hash, Stamp(issued_at))| Credential { hash, issued_at }))
    }

    /// Those that changed within that long, each with its host.
    pub async fn changed_credentials(&self, within: Duration) -> Result<Vec<(String, Credential)>> {
        let select =
            "SELECT name, hash, issued_at FROM credentials WHERE changed_at > now() - make_interval(secs => $1)";
        let rows = sqlx::query_as(select).bind(within.as_secs_f64()).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(name, hash, Stamp(issued_at))| (name, Credential { hash, issued_at })).collect())
    }

    pub async fn revoked(&self) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar("SELECT name FROM credentials WHERE hash IS NULL").fetch_all(&self.pool).await?)
    }

    pub async fn revoke(&self, host: &str, now: Time) -> Result<()> {
        sqlx::query(PUT).bind(host).bind(None::<Hash>).bind(Stamp(now)).bind(Stamp(now)).execute(&self.pool).await?;
        Ok(())
    }

    /// Gives `host` the `new` credential, if `proof` is its present one or a join token that admits it.
    pub async fn enrol_agent(
        &self,
        host: &str,
        [proof, new]: [Hash; 2],
        (listening, now): (Time, Time),
        grace: Duration,
    ) -> Result<Result<(), Denial>> {
        let mut transaction = self.pool.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock(1, hashtext($1))").bind(host).execute(&mut *transaction).await?;
        // A revocation that comes meanwhile waits, and so is not overwritten.
        sqlx::query("SELECT FROM credentials WHERE name = $1 FOR UPDATE").bind(host).execute(&mut *transaction).await?;
        let (held, revoked_at, alive_at): (Option<Hash>, Option<Stamp>, Option<Stamp>) =
            sqlx::query_as(HOLDER).bind(host).fetch_one(&mut *transaction).await?;
        if held == Some(new) {
            return Ok(Ok(()));
        } else if held != Some(proof) {
            let select = sqlx::query_as("SELECT id, names, made_at, expires_at FROM join_tokens WHERE hash = $1");
            let found = select.bind(proof).fetch_optional(&mut *transaction).await?.map(token);
            let terms = found.as_ref().map(|&JoinToken { ref names, made_at, expires_at, .. }| enrolment::JoinToken {
                made_at,
                expires_at,
                fits: glob::Pattern::new(names).is_ok_and(|names| names.matches(host)),
            });
            let holder = Holder { revoked_at: revoked_at.map(|at| at.0), alive_at: alive_at.map(|at| at.0) };
            if let Err(denial) = enrolment::admit(terms, holder, (listening, now), grace) {
                if denial == Denial::Taken {
                    let mark = sqlx::query("UPDATE sources SET twin_at = $2 WHERE name = $1 AND kind = 'host'");
                    mark.bind(host).bind(Stamp(now)).execute(&mut *transaction).await?;
                    transaction.commit().await?;
                }
                return Ok(Err(denial));
            }
            let who = format!("join token {}", found.map(|token| token.id).unwrap_or_default());
            audit::add(&mut *transaction, [&who, "enrol", host], Some(200)).await?;
        }
        sqlx::query(PUT).bind(host).bind(new).bind(Stamp(now)).bind(None::<Stamp>).execute(&mut *transaction).await?;
        Ok(Ok(transaction.commit().await?))
    }
}

// What a token may open. The gateway enforces this; the console only avoids offering what would be refused.

export const isScoped = (grant) => Object.keys(grant.scope).length > 0;
export const isOperator = (grant) => grant.role === "operator";
export const hasEverySpace = (grant) => grant.spaces.includes("*");
export const seesStatus = (grant) => !isScoped(grant) && hasEverySpace(grant);
export const seesDeadLetters = (grant) => !isScoped(grant) && isOperator(grant);

/** A scoped token's requests also see what is shared with everybody, but only its own candidates have a history. */
export const seesHistory = (grant, scope) => Object.keys(grant.scope).every((label) => Object.hasOwn(scope, label));

/** The token's space, if it has only one. */
export const onlySpace = ({ spaces }) => (spaces.length === 1 && !/[*?[]/.test(spaces[0]) ? spaces[0] : "");

// npm's oidc-provider on loopback, with a login form that takes any name. Arguments: its port, and the node's URL.
import { generateKeyPairSync, sign } from "node:crypto";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [port, ...nodes] = process.argv.slice(2);
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const [key, strangersKey] = [newKey(), newKey()];
const redirect_uris = nodes.map((node) => `${node}/login/callback`);
let told = {};

const provider = new Provider(`http://localhost:${port}`, {
  clients: [
    { client_id: "retigon", client_secret: "a secret", redirect_uris },
    { client_id: "public", token_endpoint_auth_method: "none", redirect_uris },
  ],
  jwks: { keys: [{ ...key.export({ format: "jwk" }), kid: "only" }] },
  pkce: { required: () => true },
  claims: { profile: ["name", "family_name", "given_name", "preferred_username", "roles", "realm_access"] },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ ...told.accounts[sub], sub }) }),
});

// The ID token with other claims, signed as well as the real one unless a stranger is to sign it.
function altered(token) {
  const [header, claims] = token.split(".");
  const changed = { ...JSON.parse(Buffer.from(claims, "base64url")), ...told.claims };
  const signed = `${header}.${Buffer.from(JSON.stringify(changed)).toString("base64url")}`;
  return `${signed}.${sign("sha256", Buffer.from(signed), told.stranger ? strangersKey : key).toString("base64url")}`;
}

provider.use(async (context, next) => {
  const { req, res, path, method } = context;
  if (path === "/behave") {
    told = JSON.parse(await text(req));
    context.body = "";
  } else if (path === told.broken) {
    context.status = 503;
  } else if (path.startsWith("/interaction/") && method === "GET") {
    context.type = "html";
    context.body = '<form method="post"><label>Who <input name="who"></label></form>';
  } else if (path.startsWith("/interaction/")) {
    const accountId = new URLSearchParams(await text(req)).get("who");
    const { params } = await provider.interactionDetails(req, res);
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    const result = accountId ? { login: { accountId }, consent: { grantId: await grant.save() } } : { error: "access_denied" };
    context.status = 303;
    context.redirect(await provider.interactionResult(req, res, result));
  } else {
    await next();
    if (context.body?.id_token) context.body.id_token = altered(context.body.id_token);
    if (context.body?.jwks_uri) Object.assign(context.body, told.metadata);
  }
});

provider.listen(Number(port), "127.0.0.1");

from tests.fuzz import documents, gateway, mcp

TARGETS = {
    "cards": documents.Cards,
    "card-keys": documents.CardKeys,
    "policies": documents.Policies,
    "evidence": documents.Evidence,
    "signed-evidence": documents.SignedEvidence,
    "jsonrpc-requests": gateway.JsonRpcRequests,
    "grpc-requests": gateway.GrpcRequests,
    "http-requests": gateway.HttpRequests,
    "vendor-answers": gateway.VendorAnswers,
    "mcp-requests": mcp.Requests,
    "mcp-answers": mcp.Answers,
    "mcp-definitions": mcp.Definitions,
}

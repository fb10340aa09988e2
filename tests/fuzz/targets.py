from tests.fuzz import documents, gateway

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
}

"""Sets client quotas, for which neither library's admin client has a method."""

from kafka import KafkaAdminClient
from kafka.protocol.admin.client_quotas import AlterClientQuotasRequest


def set_client_quota(bootstrap, client_id, **quotas):
    """Set quotas such as `producer_byte_rate` for `client_id`."""
    entry_type = AlterClientQuotasRequest.EntryData
    entry = entry_type(
        entity=[entry_type.EntityData(entity_type="client-id", entity_name=client_id)],
        ops=[entry_type.OpData(key=k, value=float(v), remove=False) for k, v in quotas.items()],
    )
    with KafkaAdminClient(bootstrap_servers=bootstrap) as admin:

        async def send_request():
            request = AlterClientQuotasRequest(entries=[entry], validate_only=False)
            return await admin._manager.send(request)

        [result] = admin._manager.run(send_request).entries
    assert not result.error_code, result.error_message

"""A small PACS on loopback, which can be made to misbehave."""

from collections import defaultdict
from contextlib import contextmanager

from pydicom import Dataset
from pynetdicom import AE, evt
from pynetdicom.dimse_primitives import C_MOVE
from pynetdicom.service_class import QueryRetrieveServiceClass

from radharm_daemon.pacs.client import FIND, MOVE


class Archive:
    """Holds `datasets`, and gives those of a C-MOVE to `deliver`.

    It sends at most `limit` objects and then ends with `status`, or aborts if that is None. If `loose`, it
    answers every query with all that it has. If not `counts`, it tells no numbers of objects.
    """

    def __init__(self, datasets, deliver):
        self.datasets, self.deliver = list(datasets), deliver
        self.queries, self.moves = [], []
        self.limit, self.status, self.loose, self.counts = None, 0x0000, False, True

    def find(self, event):
        query = event.identifier
        self.queries.append(query)
        unique = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID"}[query.QueryRetrieveLevel]
        keywords = set(query.dir()) - {"QueryRetrieveLevel", "SpecificCharacterSet"}
        entities = defaultdict(list)
        for dataset in self.datasets:
            if self.loose or all(dataset.get(key) == query.get(key) for key in keywords if query.get(key)):
                entities[dataset.get(unique)].append(dataset)
        for objects in entities.values():
            answer = Dataset()
            answer.SpecificCharacterSet = "ISO_IR 192"
            for keyword in keywords:
                setattr(answer, keyword, objects[0].get(keyword))
            if self.counts and unique == "SeriesInstanceUID":
                answer.NumberOfSeriesRelatedInstances = len(objects)
            yield 0xFF00, answer

    def move(self, service, request, context):
        query = evt.Event(service.assoc, evt.EVT_C_MOVE, {"request": request, "context": context.as_tuple})
        asked = query.identifier
        assert set(asked.dir()) == {"QueryRetrieveLevel", "StudyInstanceUID", "SeriesInstanceUID"}
        self.moves.append(asked.SeriesInstanceUID)
        objects = [
            one
            for one in self.datasets
            if (one.StudyInstanceUID, one.SeriesInstanceUID)
            == (asked.StudyInstanceUID, asked.SeriesInstanceUID)
        ]
        sent = objects[: self.limit]
        self.deliver(sent)
        if self.status is None:
            service.assoc.abort()
            return
        response = C_MOVE()
        response.MessageIDBeingRespondedTo, response.AffectedSOPClassUID = request.MessageID, MOVE
        response.Status = self.status
        if self.counts and self.status in (0x0000, 0xB000):
            response.NumberOfCompletedSuboperations = len(sent)
            response.NumberOfFailedSuboperations = len(objects) - len(sent) if self.status else 0
        service.dimse.send_msg(response, context.context_id)

    @contextmanager
    def serving(self, port, monkeypatch, **options):
        # pynetdicom's own provider cannot be made to claim what it has not done.
        monkeypatch.setattr(QueryRetrieveServiceClass, "_move_scp", lambda *given: self.move(*given))
        entity = AE("PACS")
        entity.add_supported_context(FIND)
        entity.add_supported_context(MOVE)
        handlers = [(evt.EVT_C_FIND, self.find)]
        server = entity.start_server(("127.0.0.1", port), False, evt_handlers=handlers, **options)
        try:
            yield self
        finally:
            server.shutdown()

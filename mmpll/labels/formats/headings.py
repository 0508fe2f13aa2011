"""What people call their columns, compared without case, spaces or punctuation."""

import re


def plain(heading: str) -> str:
    return re.sub(r'[\W_]+', '', heading.casefold())


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each tuple runs from the surest names to the least sure.
IMAGE = (
    _names('image'),
    _names(
        'images img imagepath imgpath imagefile imagename imagefilename file filename filepath '
        'path photo picture'
    ),
    _names('imageurl url'),
)
IMAGE_OR_INDEX = (_names('index'), _names('task taskid imageid item sample'), _names('id'))
LABEL = (
    _names('candidates'),
    _names(
        'candidate candidatelabels candidateset partiallabel partiallabels label labels gtlabel '
        'class classes classname category categories choice choices answer tag tags'
    ),
)
ANNOTATOR = (
    _names('annotator worker performer completedby'),
    _names('annotatorid workerid rater raterid labeler labeller coder'),
)
GROUP = (_names('group'), _names('groupid'))
BOOKKEEPING = _names(
    'id index unnamed0 annotationid createdat updatedat leadtime agreement date time timestamp '
    'note notes comment comments remark remarks feedback width height'
)
NUMBERED_ANNOTATOR = re.compile(r'(annotator|worker|rater|labell?er|coder|vote|label).*')
NUMBERED_CANDIDATE = re.compile(r'candidate\d+')
